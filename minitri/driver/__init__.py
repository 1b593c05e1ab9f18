"""From PTX text to a running kernel: ptxas, the two devices behind one interface, device arrays and launching."""
