// CUB, libcu++, cooperative groups and the heap, for sm_90. Each kernel runs as one block of 128 threads, on 512 numbers.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;

#pragma nv_diag_suppress static_var_with_dynamic_init
#define KERNEL(name) extern "C" __global__ void name(const int *in, int *out)
#define T threadIdx.x

KERNEL(sort) {
    int keys[4];
    cub::LoadDirectBlocked(T, in, keys);
    cub::BlockRadixSort<int, 128, 4>().Sort(keys);
    cub::StoreDirectBlocked(T, out, keys);
}

KERNEL(prefix_sums) {
    int keys[4];
    cub::LoadDirectBlocked(T, in, keys);
    cub::BlockScan<int, 128>().InclusiveSum(keys, keys);
    cub::StoreDirectBlocked(T, out, keys);
}

KERNEL(sums_of_64) {
    __shared__ cg::block_tile_memory<128> scratch;
    auto tile = cg::tiled_partition<64>(cg::this_thread_block(scratch));
#pragma unroll 1
    for (int i = T; i < 512; i += 128) out[i] = cg::reduce(tile, in[i], cg::plus<int>());
}

KERNEL(reverse_by_bulk_copy) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ alignas(16) int tile[512];
    if (T == 0) init(&barrier, 128);
    __syncthreads();
    cuda::memcpy_async(cg::this_thread_block(), tile, in, cuda::aligned_size_t<16>(sizeof tile), barrier);
    barrier.arrive_and_wait();
    for (int i = T; i < 512; i += 128) out[i] = tile[511 - i];
}

KERNEL(reverse_by_pipeline) {
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    __shared__ int stages[2][128];
    auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state);
#pragma unroll 1
    for (int step = 0; step < 4; step++) {
        pipeline.producer_acquire();
        cuda::memcpy_async(&stages[step % 2][T], &in[128 * (3 - step) + T], cuda::aligned_size_t<4>(4), pipeline);
        pipeline.producer_commit();
        pipeline.consumer_wait();
        out[128 * step + T] = stages[step % 2][127 - T];
        pipeline.consumer_release();
    }
}

struct Source {
    __device__ virtual int get(const int *in, int i) { return in[i]; }
    __device__ virtual ~Source() {}
};

struct Reversed : Source {
    __device__ int get(const int *in, int i) override { return in[511 - i]; }
};

KERNEL(reverse_by_virtual_call) {
    Source *source = in[T] < 1000 ? new Reversed : new Source;
#pragma unroll 1
    for (int i = T; i < 512; i += 128) out[i] = source->get(in, i);
    delete source;
}

// Each call holds its own 128 numbers while the later calls run.
__device__ __noinline__ void reverse_on_the_stack(const int *in, int *out, int first, int count) {
    int *held = static_cast<int *>(alloca(count * sizeof(int)));
#pragma unroll 1
    for (int i = 0; i < count; i++) held[i] = in[first + i];
    if (first + count < 512) reverse_on_the_stack(in, out, first + count, count);
    out[511 - first - T] = held[T];
}

KERNEL(reverse_by_alloca) { reverse_on_the_stack(in, out, 0, blockDim.x); }
