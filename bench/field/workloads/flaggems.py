"""FlagGems' operators, called directly."""

import os
import tempfile

os.environ |= {"GEMS_VENDOR": "nvidia", "FLAGGEMS_CACHE_DIR": tempfile.mkdtemp()}

import flag_gems as gems

from inputs import *

PACKAGES = {
    "flag-gems==5.0.2": ["flag_gems/*", "!flag_gems/runtime/backend/_*/*", "flag_gems/runtime/backend/_nvidia/*"],
    "sqlalchemy==2.0.48": ["sqlalchemy/*", "!*/testing/*", "!*/dialects/*/*", "*/dialects/sqlite/*"],
}
PER_PROCESS = 9
NEEDS_GPU = ["upsample_*", "normal"]


def mm() -> Call:
    return infer(gems.mm, randn(4096, 4096), randn(4096, 11008))


def bmm() -> Call:
    return infer(gems.bmm, randn(64, 1024, 128), randn(64, 128, 1024))


def mv() -> Call:
    return infer(gems.mv, randn(14336, 4096), randn(4096))


def sum_rows() -> Call:
    return infer(gems.sum_dim, randn(8192, 4096), [1])


def sum_columns() -> Call:
    return infer(gems.sum_dim, randn(8192, 4096), [0])


def mean_middle() -> Call:
    return infer(gems.mean_dim, randn(64, 512, 1024), [1])


def argmax() -> Call:
    return infer(gems.argmax, randn(512, 50257, dtype=fp32), 1)


def var_mean() -> Call:
    return infer(gems.var_mean, randn(8192, 4096), [1])


def addmm_fp32() -> Call:
    return infer(gems.addmm, randn(3072, dtype=fp32), randn(4096, 768, dtype=fp32), randn(768, 3072, dtype=fp32))


def softmax_rows() -> Call:
    return infer(gems.softmax, randn(32, 1024, 1024), -1)


def softmax_middle() -> Call:
    return infer(gems.softmax, randn(64, 512, 1024), 1)


def log_softmax() -> Call:
    return infer(gems.log_softmax, randn(1024, 50257), 1)


def layer_norm() -> Call:
    return infer(gems.layer_norm, randn(16384, 768), [768], randn(768), randn(768))


def group_norm() -> Call:
    return infer(gems.group_norm, randn(16, 320, 32, 32), randn(320), randn(320), 16, 320, 1024, 32)


def batch_norm() -> Call:
    x = randn(32, 256, 56, 56)
    weight = randn(256)
    bias = randn(256)
    return lambda: gems.batch_norm(x, weight, bias, zeros(256), zeros(256), True)


def cumsum_middle() -> Call:
    return infer(gems.cumsum, randn(64, 512, 512, dtype=fp32), 1)


def cumsum_rows() -> Call:
    return infer(gems.cumsum, randn(1024, 32768, dtype=fp32), 1)


def conv2d() -> Call:
    return infer(gems.conv2d, randn(32, 128, 28, 28, dtype=fp16), randn(128, 128, 3, 3, dtype=fp16), padding=1)


def max_pool() -> Call:
    return infer(gems.max_pool2d_with_indices, randn(32, 64, 112, 112), 3, 2, 1)


def upsample_nearest() -> Call:
    return infer(gems.upsample_nearest2d, randn(8, 320, 64, 64), [128, 128])


def upsample_bicubic() -> Call:
    return infer(gems.ops._upsample_bicubic2d_aa, randn(32, 3, 512, 512, dtype=fp32), [224, 224])


def index_select() -> Call:
    return infer(gems.index_select, randn(32768, 1024), 0, ints(0, 32768, 16384, dtype=int64))


def gather() -> Call:
    return infer(gems.gather, randn(4096, 4096), 1, ints(0, 4096, 4096, 1024, dtype=int64))


def index_add() -> Call:
    return infer(
        gems.index_add,
        randn(8192, 1024, dtype=fp32),
        0,
        ints(0, 8192, 16384, dtype=int64),
        randn(16384, 1024, dtype=fp32),
    )


def embedding() -> Call:
    return infer(gems.embedding, randn(32000, 4096), ints(0, 32000, 8192, dtype=int64))


def sort() -> Call:
    return infer(gems.sort, randn(256, 32768, dtype=fp32))


def topk() -> Call:
    return infer(gems.topk, randn(128, 32768, dtype=fp32), 32)


def add_transposed() -> Call:
    return infer(gems.add, randn(4096, 4096), randn(4096, 4096).T)


def gelu() -> Call:
    return infer(gems.gelu, randn(8192, 4096))


def pad() -> Call:
    return infer(gems.constant_pad_nd, randn(32, 64, 112, 112), [1, 1, 1, 1])


def triu() -> Call:
    return infer(gems.triu, randn(4096, 4096))


def normal() -> Call:
    return infer(gems.randn, [8192, 4096], dtype=fp32, device=zeros(1).device)


def attention() -> Call:
    return infer(gems.scaled_dot_product_attention, *(randn(4, 16, 2048, 128) for _ in "qkv"), is_causal=True)
