// Matrix products on tensor cores: c = a · b, all row-major, one warp for each tile of c.
#include <mma.h>
using namespace nvcuda::wmma;

template <int M, int N, int K, class Fragment, class In, class Out>
__device__ void multiply(const In *a, const In *b, Out *c, int depth, int columns) {
    fragment<matrix_a, M, N, K, Fragment, row_major> left;
    fragment<matrix_b, M, N, K, Fragment, row_major> right;
    fragment<accumulator, M, N, K, Out> sum;
    fill_fragment(sum, 0);
#pragma unroll 1
    for (int k = 0; k < depth; k += K) {
        load_matrix_sync(left, a + blockIdx.y * M * depth + k, depth);
        load_matrix_sync(right, b + k * columns + blockIdx.x * N, columns);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(c + blockIdx.y * M * columns + blockIdx.x * N, sum, columns, mem_row_major);
}

#define KERNEL(name, M, N, K, Fragment, In, Out)                                               \
    extern "C" __global__ void name(const In *a, const In *b, Out *c, int depth, int columns) { \
        multiply<M, N, K, Fragment>(a, b, c, depth, columns);                                  \
    }

KERNEL(f16_square, 16, 16, 16, half, half, float)
KERNEL(f16_wide, 8, 32, 16, half, half, half)
KERNEL(bf16_tall, 32, 8, 16, __nv_bfloat16, __nv_bfloat16, float)
KERNEL(tf32, 16, 16, 8, precision::tf32, float, float)
KERNEL(s8, 16, 16, 16, signed char, signed char, int)
KERNEL(f64, 8, 8, 4, double, double, double)
