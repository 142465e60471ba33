// Calls, variables and the C library. Built twice: optimised, and with debug information.
#include <assert.h>
#include <stdio.h>

struct Affine {
    char tag;
    double scale;
    int offsets[3];
};

__device__ __noinline__ double apply(Affine map, float x, int i) { return map.scale * x + map.offsets[i % 3] + map.tag; }

extern "C" __global__ void call(Affine map, const float *in, double *out) {
    out[threadIdx.x] = apply(map, in[threadIdx.x], threadIdx.x);
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ int square(int n) { return n * n; }
__device__ int negate(int n) { return -n; }
__device__ int (*functions[3])(int) = {fibonacci, square, negate};

extern "C" __global__ void indirect(int *data) { data[threadIdx.x] = functions[threadIdx.x % 3](data[threadIdx.x]); }

__constant__ short weights[4] = {1, -2, 3};
__device__ unsigned launches = 10;
__device__ unsigned *counter = &launches;

// One pointer, to shared, local, constant or global memory according to the thread.
extern "C" __global__ void spaces(const short *in, int *out) {
    __shared__ short shared[64];
    short local[4];
    int t = threadIdx.x;
    shared[t] = 2 * in[t];
    for (int i = 0; i < 4; i++) local[i] = in[t] + i;
    __syncthreads();
    const short *pointers[4] = {shared, local, weights, in};
    out[t] = pointers[t % 4][t / 4 % 4];
    if (t == 0) ++*counter;
}

extern "C" __global__ void report(const int *in) {
    int x = in[threadIdx.x];
    printf("%u: %+5d|%-4x|%lld|%.2f|%e|%g|%c|%6s|%%\n", threadIdx.x, x, x & 255, x * 10000000000ll, x / 8.0, x * 1.5, x * 1e5, 'a' + threadIdx.x, "text");
    assert(x != 0);
}
