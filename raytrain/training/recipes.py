"""How a unit is trained. These classes are also sections of the settings, so they import nothing heavy."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from raytrain.stopping import Rule

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Optimizer = Literal["adam", "adamw", "sgd"]
Schedule = Literal["plateau", "cosine"]
TrainedOn = Literal["train", "train+val"]

USUAL_FINETUNING = {"BatchNorm": (3e-4, 1.0), "LayerNorm": (5e-5, 0.75), "other backbones": (1e-4, 1.0)}
"""The learning rate and the layer decay of stage 2, by the backbone's normalisation. Transformers and ConvNeXt have
LayerNorm, and the rate that suits a ResNet undoes their pretraining."""
WATCHED_IMAGES = 128
"""The training images on which averaged weights are watched."""
EPOCH_VALIDATION_IMAGES = 400
"""Those on which a candidate's curve is drawn. Its result is on all."""
STEP_COST = 3.3
"""Of training on an image, in forward passes."""


def speedup(threads: int) -> float:
    """Of training, over one thread."""
    return threads**0.8


def cropping_size(image_size: int) -> int:
    """The size that a member's training views are cut from: 256 for 224."""
    return round(image_size * 8 / 7)


def derive_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone, and so not on the order in which work is done."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What the epoch loop needs to know."""

    batch_size: int = field(default=128, metadata={"ge": 2})
    """Images per step."""
    optimizer: Optimizer = "adam"
    """`adam`, `adamw`, or `sgd` with momentum."""
    momentum: float = field(default=0.9, metadata={"ge": 0, "lt": 1})
    """For `sgd`."""
    weight_decay: float = field(default=0.0, metadata={"ge": 0})
    """Decoupled for `adamw`; an L2 penalty for the others."""
    class_weights: Literal["none", "balanced"] | None = None
    """`balanced` weighs each class in the loss by the inverse of its count. Default: `balanced`, or `none` where
    `selection_metric` is `accuracy`."""
    max_gradient_norm: float | None = field(default=None, metadata={"gt": 0})
    """Gradients are clipped to this norm."""


@dataclass(frozen=True, kw_only=True)
class TrialRecipe(Recipe):
    max_epochs: int = field(default=100, metadata={"ge": 1})
    """A rule that has not fired by then is capped."""
    batchnorm_images: int = field(default=128, metadata={"ge": 0})
    """Training images from which BatchNorm statistics are recomputed before any scoring. 0, the paper's way, keeps
    the running averages."""


@dataclass(frozen=True)
class Cell:
    """One network to train from scratch."""

    architecture: str
    learning_rate: float
    repeat: int
    seed: int
    trained_on: TrainedOn
    fold: int = 0


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    min_crop_area: float = field(default=0.9, metadata={"gt": 0, "le": 1})
    """The smallest share of an image that a random crop keeps. The paper's 0.08 can cut a lesion out; 1 turns cropping
    off."""
    horizontal_flip: bool = True
    """Turn this off where left and right matter."""
    vertical_flip: bool = False
    """For images with no up and down, such as slides and skin."""
    rotation: float = field(default=0, metadata={"ge": 0, "le": 180})
    """The largest random turn, in degrees."""
    intensity: float = field(default=0, metadata={"ge": 0, "lt": 1})
    """The largest random change of brightness and of contrast, as a share."""


@dataclass(frozen=True, kw_only=True)
class MemberRecipe(Recipe):
    batch_size: int = field(default=32, metadata={"ge": 2})
    """Images per step, over all of a member's workers."""
    optimizer: Optimizer = "adamw"
    """`adam`, `adamw`, or `sgd` with momentum."""
    weight_decay: float = field(default=0.01, metadata={"ge": 0})
    """Decoupled for `adamw`; an L2 penalty for the others."""
    max_gradient_norm: float | None = field(default=1.0, metadata={"gt": 0})
    """Gradients are clipped to this norm."""
    head_epochs: int = field(default=30, metadata={"ge": 0})
    """Epochs of stage 1, which trains the head on frozen features."""
    head_learning_rate: float = field(default=1e-3, metadata={"gt": 0})
    """The first rate of stage 1."""
    finetune_epochs: int | None = field(default=6, metadata={"ge": 0})
    """Epochs of stage 2, which trains all layers. `null` is the paper's 20, and its 30 for Inception."""
    finetune_learning_rate: float | None = field(default=None, metadata={"gt": 0})
    """The first rate of stage 2. Default: 0.0003 for a backbone with BatchNorm, 0.00005 for one with LayerNorm, else
    the paper's 0.0001."""
    warmup_epochs: float = field(default=1, metadata={"ge": 0})
    """The rate of stage 2 rises from zero, step by step, over this many epochs."""
    layer_decay: float | None = field(default=None, metadata={"gt": 0, "le": 1})
    """In stage 2, each block of the backbone learns at this share of the next block's rate. Default: 0.75 for a
    backbone with LayerNorm and no BatchNorm, else 1."""
    schedule: Schedule = "cosine"
    """`cosine` anneals the rate over each stage. `plateau`, the paper's way, divides it by 10 after 10 epochs without a
    better validation score."""
    feature_views: int = field(default=2, metadata={"ge": 1})
    """Augmented views per image whose features stage 1 reuses. As many as `head_epochs`, the paper's way, gives fresh
    views every epoch."""
    augmentation: Augmentation = Augmentation()
    stopper: Rule | None = None
    """A stopping rule that may end stage 2 early. The best checkpoint so far is kept."""


@dataclass(frozen=True, kw_only=True)
class CandidateRecipe(Recipe):
    image_size: int
    images: int
    """Of the training set: those that the head is fitted on, and as many in each epoch."""
    epochs: int = 0
    """Of fine-tuning, at most."""
    learning_rate: float = 0
    layer_decay: float = 1
    augmentation: Augmentation = Augmentation()
    batch_size: int = 32
    optimizer: Optimizer = "adamw"
    max_gradient_norm: float | None = 1.0
