"""`python -m vclr`, which is how `torchrun -m vclr` starts each rank."""

from vclr.cli import main

if __name__ == "__main__":
    main()
