"""Writes the PTX of two Triton kernels. It needs no GPU."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def softmax(source, target, columns, width: tl.constexpr) -> None:
    column = tl.arange(0, width)
    index = tl.program_id(0) * columns + column
    row = tl.load(source + index, mask=column < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + index, powers / tl.sum(powers, axis=0), mask=column < columns)


@triton.jit
def matmul(a, b, c, depth, columns, tile: tl.constexpr) -> None:
    steps = tl.arange(0, tile)
    row = tl.program_id(1) * tile + steps[:, None]
    column = tl.program_id(0) * tile + steps[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, depth, tile):
        k = start + steps
        left = tl.load(a + row * depth + k[None, :], mask=k[None, :] < depth, other=0)
        right = tl.load(b + k[:, None] * columns + column, mask=k[:, None] < depth, other=0)
        total += tl.dot(left, right)
    tl.store(c + row * columns + column, total)


def write(
    name: str, kernel, types: list[str], constant: int, multiples_of_16: int, arch: int
) -> None:
    source = triton.compiler.ASTSource(
        kernel,
        dict(zip(kernel.arg_names, [*types, "constexpr"], strict=True)),
        {kernel.arg_names[-1]: constant},
        {(index,): [["tt.divisibility", 16]] for index in range(multiples_of_16)},
    )
    options = {"num_warps": 4, "num_stages": 3}
    compiled = triton.compile(source, GPUTarget("cuda", arch, 32), options)
    header = f"// Dynamic shared memory: {compiled.metadata.shared}\n"
    Path(f"triton_{name}.ptx").write_text(header + compiled.asm["ptx"])


write("softmax", softmax, ["*fp32", "*fp32", "i32"], 512, 0, 80)
write("matmul", matmul, ["*fp16", "*fp16", "*fp32", "i32", "i32"], 32, 5, 80)
write("matmul_wgmma", matmul, ["*fp16", "*fp16", "*fp32", "i32", "i32"], 64, 5, 90)
