"""A stand-in for torch's tensors, for `kernel.run` on the mock of a GPU."""


class Tensor:
    """The part of a torch tensor on a GPU that a launch uses."""

    def __init__(self, array):
        self.array = array
        self.dtype = array.dtype
        self.device = array.device

    def data_ptr(self):
        return self.array.data_ptr()

    def get_device(self):
        return 0
