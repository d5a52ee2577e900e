"""Define the encoder: DINOv2's transformer with normal and depth inputs, applied to the most salient patches."""

from collections.abc import Mapping

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from canon_core.perception.encoder import VIEW_SIZE_PIXELS
from canon_core.rendering.views import BACKGROUND_DEPTH_PIXELS, shade_passes

DINOV2_MODEL_ID, DINOV2_WEIGHTS_FILE = "facebook/dinov2-small", "model.safetensors"
IMAGE_MEAN, IMAGE_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # DINOv2's input normalization
PATCH_PIXELS, EMBEDDING_WIDTH, ATTENTION_HEAD_COUNT = 14, 384, 6
LARGE_VIEW_SIZE_PIXELS = 2 * VIEW_SIZE_PIXELS
SELECTED_PATCH_COUNTS = {VIEW_SIZE_PIXELS: 48, LARGE_VIEW_SIZE_PIXELS: 160}  # of the 64 or 256 in a view
OUTPUT_BLOCK_NUMBERS = (6, 9, 12)  # the blocks whose outputs are pooled into a view's embedding
_DINOV2_MODULE_NAMES = {  # each module of a block concatenates these modules of a DINOv2 layer
    "norm1": ["norm1"],
    "qkv": ["attention.attention.query", "attention.attention.key", "attention.attention.value"],
    "projection": ["attention.output.dense"],
    "norm2": ["norm2"],
    "fc1": ["mlp.fc1"],
    "fc2": ["mlp.fc2"],
}


def load_dinov2_weights() -> dict[str, Tensor]:
    """Return DINOv2's pretrained weights. They are downloaded only if they are not cached."""
    cached_path = try_to_load_from_cache(DINOV2_MODEL_ID, DINOV2_WEIGHTS_FILE)
    is_cached = isinstance(cached_path, str)
    return load_file(hf_hub_download(DINOV2_MODEL_ID, DINOV2_WEIGHTS_FILE, local_files_only=is_cached))


class TransformerBlock(nn.Module):
    """A pre-norm transformer block. In training, it is skipped for a fraction `drop_rate` of the views."""

    def __init__(self, drop_rate: float) -> None:
        super().__init__()
        width, self.drop_rate = EMBEDDING_WIDTH, drop_rate
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.layer_scales = nn.Parameter(torch.ones(2, width))

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply self-attention and the MLP to `tokens` (n, T, 384)."""
        scales: Tensor = self.layer_scales
        if self.training:
            scales = scales[:, None, None] * functional.dropout(tokens.new_ones(len(tokens), 1, 1), self.drop_rate)
        head_shape = 3, ATTENTION_HEAD_COUNT, EMBEDDING_WIDTH // ATTENTION_HEAD_COUNT
        qkv = self.qkv(self.norm1(tokens)).unflatten(2, head_shape).permute(2, 0, 3, 1, 4)
        attention = functional.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).flatten(2)
        tokens = tokens + self.projection(attention) * scales[0]
        return tokens + self.fc2(functional.gelu(self.fc1(self.norm2(tokens)))) * scales[1]

    @torch.no_grad()
    def fold_norms(self) -> None:
        """Move each norm's gain and bias into the next layer. A few gains would saturate 8-bit activations."""
        for norm, linear in ((self.norm1, self.qkv), (self.norm2, self.fc1)):
            linear.bias.add_(linear.weight @ norm.bias)
            linear.weight.mul_(norm.weight)
            norm.reset_parameters()


class EncoderNetwork(nn.Module):
    """The view encoder, for each view size in `SELECTED_PATCH_COUNTS`. `drop_rate` is that of the last block."""

    def __init__(self, drop_rate: float = 0.0) -> None:
        super().__init__()
        self.color_projection = nn.Linear(3 * PATCH_PIXELS**2, EMBEDDING_WIDTH)
        self.geometry_projection = nn.Linear(4 * PATCH_PIXELS**2, EMBEDDING_WIDTH, bias=False)
        self.position_embeddings = nn.ParameterDict(
            {str(size): torch.zeros((size // PATCH_PIXELS) ** 2, EMBEDDING_WIDTH) for size in SELECTED_PATCH_COUNTS}
        )
        self.class_token = nn.Parameter(torch.zeros(1, 1, EMBEDDING_WIDTH))
        depth = OUTPUT_BLOCK_NUMBERS[-1]
        self.blocks = nn.ModuleList(TransformerBlock(drop_rate * (index + 1) / depth) for index in range(depth))

    def initialize_from_dinov2(self, weights: Mapping[str, Tensor]) -> None:
        """Set all parameters from the result of `load_dinov2_weights`. The geometry input starts with no effect."""
        positions, stem = weights["embeddings.position_embeddings"][0], "embeddings.patch_embeddings.projection"
        state = {
            "color_projection.weight": weights[f"{stem}.weight"].permute(0, 2, 3, 1).flatten(1),
            "color_projection.bias": weights[f"{stem}.bias"],
            "geometry_projection.weight": torch.zeros_like(self.geometry_projection.weight),
            "class_token": weights["embeddings.cls_token"] + positions[0],
        }
        position_grid = positions[1:].T.reshape(1, EMBEDDING_WIDTH, 37, 37)
        for size in SELECTED_PATCH_COUNTS:
            resized = functional.interpolate(position_grid, size // PATCH_PIXELS, mode="bicubic")
            state[f"position_embeddings.{size}"] = resized.reshape(EMBEDDING_WIDTH, -1).T
        for index in range(len(self.blocks)):
            layer = f"encoder.layer.{index}"
            scales = [weights[f"{layer}.layer_scale{number}.lambda1"] for number in (1, 2)]
            state[f"blocks.{index}.layer_scales"] = torch.stack(scales)
            state |= {
                f"blocks.{index}.{module}.{key}": torch.cat([weights[f"{layer}.{name}.{key}"] for name in names])
                for module, names in _DINOV2_MODULE_NAMES.items()
                for key in ("weight", "bias")
            }
        self.load_state_dict(state)

    def forward(self, color: Tensor, relative_depth: Tensor, normal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the view embeddings (n, 3, 4, 384), and the tokens (n, 3, P, 384) and indices (n, P) of P patches.

        The patches are in order of decreasing saliency.
        """
        size = relative_depth.shape[-1]
        side, patch_count = size // PATCH_PIXELS, SELECTED_PATCH_COUNTS[size]
        image = shade_passes(color, relative_depth, normal)
        image = _extract_patches((image - image.new_tensor(IMAGE_MEAN)) / image.new_tensor(IMAGE_STD))
        depth = relative_depth[..., None]
        geometry = torch.cat([normal, (depth * (2 / size)).clamp(-2, 2)], dim=3) * (depth < BACKGROUND_DEPTH_PIXELS)
        geometry, green = _extract_patches(geometry), image[..., 1::3]
        saliency = (green - green.mean(2, keepdim=True)).abs().mean(2) + 0.2 * geometry[..., 2::4].mean(2)
        saliency = saliency - 1e-5 * torch.arange(side**2, device=image.device)  # breaks ties
        indices = saliency.topk(patch_count, dim=1).indices

        def select_patches(patches: Tensor) -> Tensor:
            return patches.gather(1, indices[..., None].expand(-1, -1, patches.shape[2]))

        tokens = self.color_projection(select_patches(image)) + self.geometry_projection(select_patches(geometry))
        tokens = tokens + functional.embedding(indices, self.position_embeddings[str(size)])
        tokens = torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        ramp = torch.linspace(2, -2, side, device=image.device)
        ramps = torch.stack([ramp.new_ones(side**2), ramp[:, None].expand(-1, side).flatten(), ramp.repeat(side)], 1)
        pooling_weights, embeddings, patch_tokens = (ramps / patch_count)[indices].transpose(1, 2), [], []
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if number in OUTPUT_BLOCK_NUMBERS:
                normed = functional.layer_norm(tokens, (EMBEDDING_WIDTH,))
                patch_tokens.append(normed[:, 1:])
                embeddings.append(torch.cat([normed[:, :1], pooling_weights @ patch_tokens[-1]], dim=1))
        return torch.stack(embeddings, dim=1), torch.stack(patch_tokens, dim=1), indices


def _extract_patches(images: Tensor) -> Tensor:
    """Reshape `images` (n, s, s, c) to (n, patches, pixels * c)."""
    side = images.shape[1] // PATCH_PIXELS
    rows = images.reshape(-1, side, PATCH_PIXELS, side, PATCH_PIXELS * images.shape[3])
    return rows.transpose(2, 3).flatten(3).flatten(1, 2)
