"""What only NVIDIA's GPUs have."""

from minitri.lang.semantics.hardware import gdc_launch_dependents, gdc_wait, globaltimer, num_threads, num_warps, smid
from minitri.language.extra.cuda import libdevice

__all__ = ["gdc_launch_dependents", "gdc_wait", "globaltimer", "libdevice", "num_threads", "num_warps", "smid"]
