"""Figure 1: the same on natural images alone."""

from .figure1_clevr_views import dataloader, lr_multiplier, model, optimizer, train

dataloader.train.dataset.views = []
