"""Random crops, flips, turns and changes of intensity, for a whole batch in one resampling."""

import math

import torch
from torch.nn.functional import affine_grid, grid_sample

from raytrain.training.examples import Examples
from raytrain.training.recipes import Augmentation

MAX_ASPECT = 4 / 3
ATTEMPTS = 10


def augmented(examples: Examples, augmentation: Augmentation, image_size: int, seed: int) -> Examples:
    """One view of every image, which depends on `seed` and not on how the images are batched or shared out."""
    transforms = _draw_transforms(len(examples), augmentation, seed).to(examples.targets.device)
    random = torch.Generator().manual_seed(seed + 1)
    gains = (1 + augmentation.intensity * torch.empty(len(examples), 2, 1, 1, 1).uniform_(-1, 1, generator=random)).to(
        transforms.device
    )

    def fetch(positions: torch.Tensor) -> torch.Tensor:
        images = examples.fetch(positions).permute(0, 3, 1, 2).float()
        grid = affine_grid(transforms[positions], [*images.shape[:2], image_size, image_size], align_corners=False)
        views = grid_sample(images, grid, padding_mode="border", align_corners=False)
        if augmentation.intensity:
            brightness, contrast = gains[positions].unbind(dim=1)
            views = (brightness * torch.lerp(views.mean(dim=(1, 2, 3), keepdim=True), views, contrast)).clamp(0, 255)
        return views.permute(0, 2, 3, 1).contiguous()

    return Examples(fetch, examples.targets)


def _draw_transforms(count: int, augmentation: Augmentation, seed: int) -> torch.Tensor:
    """Affine maps for crops drawn as by torchvision's RandomResizedCrop: the first of ten that fits, or the whole."""
    random = torch.Generator().manual_seed(seed)
    area = torch.empty(count, ATTEMPTS).uniform_(augmentation.min_crop_area, 1, generator=random)
    aspect = torch.empty(count, ATTEMPTS).uniform_(-math.log(MAX_ASPECT), math.log(MAX_ASPECT), generator=random).exp()
    attempts = torch.stack([area * aspect, area / aspect], dim=2).sqrt()
    attempts = torch.cat([attempts, torch.ones(count, 1, 2)], dim=1)
    sides = attempts[torch.arange(count), (attempts <= 1).all(dim=2).byte().argmax(dim=1)]
    centres = (1 - sides) * torch.empty(count, 2).uniform_(-1, 1, generator=random)
    may_flip = torch.tensor([augmentation.horizontal_flip, augmentation.vertical_flip])
    flipped = may_flip & (torch.rand(count, 2, generator=random) < 0.5)
    angles = math.radians(augmentation.rotation) * torch.empty(count).uniform_(-1, 1, generator=random)
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1).view(count, 2, 2)
    return torch.cat([turns @ torch.where(flipped, -sides, sides).diag_embed(), centres[:, :, None]], dim=2)
