// CUDA's own mathematics, which inlines to long and varied code.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void mathematics(const float *in, double *out) {
    float x = in[threadIdx.x];
    out += 8 * threadIdx.x;
    out[0] = expf(x);
    out[1] = sinf(1e6f * x);
    out[2] = log(double(x));
    out[3] = tanhf(x);
    out[4] = cbrt(double(x));
    out[5] = fmodf(100 * x, 0.7f);
    out[6] = __high2float(__hfma2(__floats2half2_rn(0, x), __float2half2_rn(2), __float2half2_rn(1)));
    out[7] = __bfloat162float(__float2bfloat16(x) * __float2bfloat16(3));
}
