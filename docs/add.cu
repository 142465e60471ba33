extern "C" __global__ void add(const float *a, const float *b, float *sum, size_t count) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) sum[i] = a[i] + b[i];
}
