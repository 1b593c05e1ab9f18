"""Tiles that fill a multiprocessor. Each of Hopper's last passes needs more things at once than chance would bring."""

from .dots import Dots


class LargeTiles(Dots):
    def __init__(self, seed):
        super().__init__(seed)
        self.aim = self.pick("ping-pong", "multicast", "multicast", "warps")
        self.dtype, self.tidiness = self.pick("float16", "float16", "bfloat16"), 1
        self.warps = {"ping-pong": 8, "warps": 4}.get(self.aim) or self.pick(4, 8, 8)
        self.plainness, self.twistiness = self.pick(0.97, 1, 1), self.pick(0, 0.1, 0.3)
        self.choose_sums()
        if self.aim == "multicast":
            self.grouping = 0
            self.paddings, self.raggedness = (16, 16, 48), self.pick(0, 0, 0, 0.1)

    def tile_shape(self):
        if self.aim == "ping-pong":
            return self.pick((128, 32), (128, 64), (128, 64), (128, 128), (256, 64))
        return self.pick((128, 256), (256, 128), *[(128, 128)] * (self.aim == "warps"))

    def tile_counts(self):
        """The simulator has two multiprocessors, so more tiles than that make a resident block loop."""
        if self.aim == "multicast":
            return self.pick((2, 1), (1, 2), (2, 2), (2, 2), (3, 2), (3, 1))
        return self.pick((1, 1), (2, 1), (1, 2), (3, 1))

    def loops(self):
        usual = {"ping-pong": [self.attention], "multicast": [self.matmul]}.get(self.aim, [self.matmul, self.attention])
        return self.choices(usual, k=self.pick(1, 1, 1, 2)) if self.chance(0.9) else super().loops()

    def stages(self):
        return self.pick(2, 3, 3, 3, 4)

    def inner_size(self, most=128):
        """With more, the stages that are asked for would seldom fit."""
        return super().inner_size(min(most, 64))

    def keys_size(self, m):
        return self.pick(32, 64, 64, 128 if m.size <= 128 else 64)
