"""Drives a C++ library through ctypes. Build it first, beside this file:

c++ -shared -fPIC -O1 codec.cpp -o libcodec.so
"""

import ctypes
from pathlib import Path

codec = ctypes.CDLL(str(Path(__file__).with_name("libcodec.so")))
codec.open_decoder.restype = ctypes.c_void_p
codec.decode_frame.argtypes = [ctypes.c_void_p, ctypes.c_int]
codec.close_decoder.argtypes = [ctypes.c_void_p]


def setup() -> int:
    return codec.open_decoder()


def step(decoder: int, i: int) -> None:
    codec.decode_frame(decoder, 100_000 + i % 1000)


def teardown(decoder: int) -> None:
    codec.close_decoder(decoder)
