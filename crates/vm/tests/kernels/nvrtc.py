"""Writes NVRTC's PTX of language.cu, with line information."""

import ctypes
from pathlib import Path

import nvidia

libraries = Path(nvidia.__path__[0], "cu13/lib")
ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))))
nvrtc = ctypes.CDLL(str(next(libraries.glob("libnvrtc.so.*"))))
# NVRTC has printf and assert built in, so their headers are empty.
headers, names = (ctypes.c_char_p * 2)(b"", b""), (ctypes.c_char_p * 2)(b"assert.h", b"stdio.h")
options = (ctypes.c_char_p * 2)(b"-arch=compute_90", b"-lineinfo")
source = Path("language.cu").read_bytes()
program, ptx = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
name = b"language.cu"
assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name, 2, headers, names)
assert not nvrtc.nvrtcCompileProgram(program, 2, options)
assert not nvrtc.nvrtcGetPTX(program, ptx)
Path("language_nvrtc.ptx").write_bytes(ptx.value)
