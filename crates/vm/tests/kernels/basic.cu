// Plain kernels. The benchmark runs `add`, `transpose` and `product` too, on a peer that knows few instructions.

extern "C" __global__ void add(const float *a, const float *b, float *sum, size_t count) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) sum[i] = a[i] + b[i];
}

extern "C" __global__ void add_unguarded(const float *a, const float *b, float *sum) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    sum[i] = a[i] + b[i];
}

extern "C" __global__ void twice(const float *in, float *out, size_t count) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = 2 * in[i];
}

// A square matrix, in blocks of 32x32 threads.
extern "C" __global__ void transpose(const float *in, float *out, size_t side) {
    __shared__ float tile[32][33];
    size_t left = blockIdx.x * 32, top = blockIdx.y * 32;
    size_t x = threadIdx.x, y = threadIdx.y;
    if (left + x < side && top + y < side) tile[y][x] = in[(top + y) * side + left + x];
    __syncthreads();
    if (top + x < side && left + y < side) out[(left + y) * side + top + x] = tile[x][y];
}

extern "C" __global__ void product(const float *a, const float *b, float *c, size_t rows, size_t depth, size_t columns) {
    size_t column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= rows || column >= columns) return;
    float sum = 0;
    for (size_t k = 0; k < depth; k++) sum += a[row * depth + k] * b[k * columns + column];
    c[row * columns + column] = sum;
}
