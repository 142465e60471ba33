// Each kernel is correct as it stands, and has one fault when `faulty` is set. All run as 2 blocks of 64
// threads, on 128 words of data and 128 uninitialised ones.
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>

#define KERNEL(name) extern "C" __global__ void name(int *data, int *spare, int faulty)
#define T int(threadIdx.x)
#define I int(blockIdx.x * 64 + threadIdx.x)

KERNEL(global_overrun) { spare[I + faulty] = data[I]; }

KERNEL(global_underrun) { spare[I] = data[I - faulty]; }

KERNEL(shared_overrun) {
    __shared__ int first[64], second[64];
    second[T] = 1;
    first[T + faulty] = data[I];
    __syncthreads();
    data[I] = first[63 - T] + second[63 - T];
}

KERNEL(misaligned) {
    if (I < 16) reinterpret_cast<int4 *>(spare)[I] = reinterpret_cast<int4 *>(data + 4 - 2 * faulty)[I];
}

__constant__ int table[128];
KERNEL(constant_store) {
    int *volatile target = faulty ? table : spare;
    target[I] = data[I];
}

KERNEL(barrier_deadlock) { asm volatile("barrier.sync %0;" ::"r"(faulty * (T / 32))); }

KERNEL(warp_deadlock) {
    if (T % 32 < 16 || !faulty) __syncwarp();
    __syncthreads();
}

KERNEL(endless) {
    volatile int *cell = &data[I];
    while (*cell % 2 == 0) *cell += 1 + faulty;
}

__device__ __noinline__ int descend(int depth, int step) { return depth == 0 ? 1 : descend(depth - step, step) * 3 ^ depth; }
KERNEL(runaway_recursion) { data[I] = descend(T, 1 - faulty); }

KERNEL(read_after_write) {
    __shared__ int tile[64];
    tile[T] = 0;
    __syncthreads();
    tile[T] = data[I];
    if (!faulty) __syncthreads();
    data[I] = tile[63 - T];
}

// Every thread reads the word, the writer last of all.
KERNEL(write_after_reads) {
    __shared__ int word;
    if (T == 63) word = data[I];
    __syncthreads();
    spare[I] = word;
    if (!faulty) __syncthreads();
    if (T == 63) word = 0;
}

KERNEL(within_a_warp) {
    __shared__ int tile[64];
    tile[T] = data[I];
    if (!faulty) __syncwarp();
    data[I] = tile[T ^ 1];
}

KERNEL(beyond_the_mask) {
    __shared__ int tile[64];
    tile[T] = data[I];
    __syncwarp(0xff << (T & 24));
    data[I] = tile[T ^ (faulty ? 8 : 7)];
}

KERNEL(between_blocks) { spare[faulty ? T : I] = data[I]; }

KERNEL(neighbouring_bytes) {
    reinterpret_cast<char *>(spare)[I] = data[I];
    data[I] = reinterpret_cast<volatile char *>(spare)[I ^ faulty];
}

KERNEL(plain_counter) {
    if (faulty && I == 70) data[0] = -1;
    atomicAdd(&data[0], 1);
}

KERNEL(missing_fence) {
    if (I == 0) {
        spare[0] = 7;
        if (!faulty) __threadfence();
        atomicExch(&data[0], -1);
    } else if (I == 64) {
        while (atomicAdd(&data[0], 0) != -1) {}
        __threadfence();
        data[1] = spare[0];
    }
}

// Warp 0 hands a tile to warp 1 through a named barrier.
KERNEL(late_producer) {
    __shared__ int tile[32];
    if (T < 32) {
        if (!faulty) tile[T] = data[I];
        asm volatile("bar.arrive 1, 64;" ::: "memory");
        if (faulty) tile[T] = data[I];
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        data[I] = tile[63 - T];
    }
}

KERNEL(unwritten_shared) {
    __shared__ int tile[64];
    if (T < 64 - faulty * blockIdx.x) tile[T] = data[I];
    __syncthreads();
    data[I] = tile[63 - T];
}

KERNEL(unwritten_global) {
    if (faulty) reinterpret_cast<short *>(spare)[2 * I] = 1; else spare[I] = 1;
    data[I] = static_cast<volatile int *>(spare)[I];
}

KERNEL(early_read) {
    __shared__ int stages[2][64];
    for (int stage = 0; stage < 2; stage++) {
        __pipeline_memcpy_async(&stages[stage][T], &data[I], 4);
        __pipeline_commit();
    }
    __pipeline_wait_prior(1);
    spare[I] = stages[faulty][T];
    __pipeline_wait_prior(0);
}

// A wait covers only the thread's own copies.
KERNEL(wait_without_barrier) {
    __shared__ int tile[64];
    __pipeline_memcpy_async(&tile[T], &data[I], 4);
    __pipeline_commit();
    if (faulty) __syncthreads();
    __pipeline_wait_prior(0);
    if (!faulty) __syncthreads();
    spare[I] = tile[63 - T];
}

// The heap's pointers pass through a volatile variable, so that the compiler keeps the calls.
KERNEL(heap_overrun) {
    int *volatile cells = static_cast<int *>(malloc(8));
    cells[1 + faulty] = data[I];
    free(cells);
}

KERNEL(heap_use_after_free) {
    int *volatile cell = new int(data[I]);
    if (faulty) delete cell;
    data[I] = *cell + 1;
}

KERNEL(double_free) {
    void *volatile cell = malloc(4);
    for (int i = 0; i <= faulty; i++) free(cell);
}

KERNEL(early_arrival) {
    __shared__ __mbarrier_t barrier;
    __shared__ int tile[64];
    if (T == 0) __mbarrier_init(&barrier, 64);
    __syncthreads();
    if (!faulty) tile[T] = data[I];
    __mbarrier_token_t token = __mbarrier_arrive(&barrier);
    if (faulty) tile[T] = data[I];
    while (!__mbarrier_test_wait(&barrier, token)) {}
    data[I] = tile[63 - T];
}

KERNEL(swap_loop) {
    int guess, old = data[0];
    if (faulty) data[0] = old + I;
    do {
        guess = old;
        old = atomicCAS(&data[0], guess, guess + I);
    } while (old != guess);
}
