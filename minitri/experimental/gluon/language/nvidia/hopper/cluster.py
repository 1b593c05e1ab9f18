"""The blocks of one program."""

from minitri.lang.gluon.blocks import cluster_barrier as barrier

__all__ = ["barrier"]
