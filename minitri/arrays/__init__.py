"""The kernels behind `DeviceArray`: strided copies, casts and fills."""
