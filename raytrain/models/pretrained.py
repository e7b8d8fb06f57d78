"""timm's networks and their published weights."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from raytrain.errors import InputError, suggestion


def published(name: str) -> Any:
    """timm's description of the weights that `name` stands for."""
    architecture, _ = split_model_name_tag(name)
    if not timm.is_model(architecture):
        raise InputError(f"timm has no model {name!r}.{suggestion(architecture, timm.list_models())}")
    try:
        return get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = ", ".join(timm.list_pretrained(f"{architecture}.*")) or "none"
        raise InputError(f"timm has no weights {name!r}. For {architecture} it has: {tags}.") from error


def timm_network(name: str, image_size: int, weights: Path | None = None, **arguments: Any) -> nn.Module:
    """A timm network for square images of `image_size`. It never downloads anything."""
    published(name)
    network: Any = timm.create_model(name, pretrained=False, **arguments)
    if weights:
        _load_weights(network, name, weights)
    if hasattr(network, "set_input_size"):  # transformers resample their position embeddings
        network.set_input_size(img_size=(image_size, image_size))
    return network


def fetch_weights(name: str) -> Path:
    """The published weights as a local file, downloaded on first use."""
    repository = published(name).hf_hub_id
    remedy = f"Download them elsewhere and name the file, as in `members: [{{name: {name}, weights: FILE}}]`"
    if not repository:
        raise InputError(f"The weights of {name} are not on the Hugging Face hub. {remedy}.")
    cached = try_to_load_from_cache(repository, "model.safetensors")
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)  # its client overflows at 25 days
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise InputError(
            f"Cannot fetch the weights of {name} from huggingface.co/{repository} ({type(error).__name__}). "
            f"{remedy}, or choose another member."
        ) from error


def _load_weights(network: nn.Module, name: str, weights: Path) -> None:
    """Every tensor of `network` must be in the file. timm's own loader would leave missing ones random."""
    try:
        missing = network.load_state_dict(timm.models.load_state_dict(str(weights)), strict=False).missing_keys
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{weights} does not hold weights for timm's {name}: {reason}") from error
    if missing:
        raise InputError(f"{weights} does not hold weights for timm's {name}: it lacks {missing[0]}, among others.")
