import os

import torch

# Triton reads this when it is imported, which torchvision does, so it comes before any other import.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
