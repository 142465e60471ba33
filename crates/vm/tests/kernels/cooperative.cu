// Kernels whose threads work together.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

// Each block leaves a partial sum, and the last one to finish adds them up.
extern "C" __global__ void reduce(const int *in, int count, int *partial, unsigned *finished, int *total) {
    extern __shared__ int warp_sums[];
    __shared__ bool last;
    int sum = 0;
#pragma unroll 1
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += in[i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
#pragma unroll 1
        for (int warp = 1; warp < blockDim.x / 32; warp++) sum += warp_sums[warp];
        partial[blockIdx.x] = sum;
        __threadfence();
        last = atomicInc(finished, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (last && threadIdx.x < gridDim.x) atomicAdd(total, partial[threadIdx.x]);
}

// An inclusive scan in one pass: each block waits for the running total of the one before.
extern "C" __global__ void scan(const int *in, int *out, int *totals, volatile int *ready) {
    __shared__ int values[2][256], carried;
    int t = threadIdx.x, side = 0;
    values[0][t] = in[blockIdx.x * 256 + t];
    for (int step = 1; step < 256; step *= 2, side ^= 1) {
        __syncthreads();
        values[side ^ 1][t] = values[side][t] + (t >= step ? values[side][t - step] : 0);
    }
    if (t == 255) {
        carried = 0;
        if (blockIdx.x > 0) {
            while (!ready[blockIdx.x - 1]) {}
            __threadfence();
            carried = totals[blockIdx.x - 1];
        }
        totals[blockIdx.x] = carried + values[side][t];
        __threadfence();
        ready[blockIdx.x] = 1;
    }
    __syncthreads();
    out[blockIdx.x * 256 + t] = carried + values[side][t];
}

extern "C" __global__ void histogram(const unsigned char *in, int count, unsigned long long *bins) {
    __shared__ unsigned local[256];
    local[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * 256 + threadIdx.x; i < count; i += gridDim.x * 256) atomicAdd(&local[in[i]], 1);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}

// Every thread takes one lock, so lanes of a warp wait for each other.
extern "C" __global__ void locked_sum(const int *in, int *lock, int *total) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += in[blockIdx.x * blockDim.x + threadIdx.x];
    __threadfence();
    atomicExch(lock, 0);
}

// Sums of eight lanes, and the rank of each odd value among the odd ones of its eight.
extern "C" __global__ void tiles(const int *in, int *sums, int *ranks) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int value = in[threadIdx.x];
    sums[threadIdx.x] = cg::reduce(tile, value, cg::plus<int>());
    unsigned odd = tile.ballot(value & 1);
    ranks[threadIdx.x] = __popc(odd & ((1 << tile.thread_rank()) - 1));
}

// The two halves of a warp meet at different instructions.
extern "C" __global__ void divergent_shuffle(const int *in, int *low, int *high) {
    if (threadIdx.x < 16) {
        asm volatile("shfl.sync.bfly.b32 %0, %1, 16, 31, -1; // low" : "=r"(low[threadIdx.x]) : "r"(in[threadIdx.x]));
    } else {
        asm volatile("shfl.sync.bfly.b32 %0, %1, 16, 31, -1; // high" : "=r"(high[threadIdx.x - 16]) : "r"(-in[threadIdx.x]));
    }
}
