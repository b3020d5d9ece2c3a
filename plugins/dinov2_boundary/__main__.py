"""`python -m dinov2_boundary`, which `torchrun -m` can start."""

from dinov2_boundary.cli import main

if __name__ == "__main__":
    main()
