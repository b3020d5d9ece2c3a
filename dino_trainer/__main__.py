"""`python -m dino_trainer`, which is how `torchrun -m` starts it."""

from dino_trainer.cli import main

if __name__ == "__main__":
    main()
