"""Networks: the grid's architectures, trained from scratch, and the ensemble's pretrained members."""
