"""CLIP-ReID's two stages (Li et al., AAAI 2023) on transformers' CLIP, with random weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import (
    CLIPTextConfig,
    CLIPTextModelWithProjection,
    CLIPVisionConfig,
    CLIPVisionModelWithProjection,
)

from cmlreid_jax.clip.architecture import Architecture, Tower
from cmlreid_jax.config.settings import Model

# "<start> A photo of a X X X X person . <end>", padded to CLIP's 77 tokens.
FIRST_LEARNED, LEARNED_TOKENS, END_TOKEN = 5, 4, 11
IDENTITY_WEIGHT, SMOOTHING, MARGIN = 0.25, 0.1, 0.3


def _config(tower: Tower, shapes: Architecture) -> dict[str, Any]:
    return {
        "hidden_size": tower.width,
        "intermediate_size": 4 * tower.width,
        "num_hidden_layers": tower.layers,
        "num_attention_heads": tower.heads,
        "projection_dim": shapes.embedding,
        "attn_implementation": "sdpa",
    }


class ImageEncoder(nn.Module):
    """The class token before the last block, after the last layer norm, and projected."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        shapes = model.shapes
        config = CLIPVisionConfig(
            image_size=shapes.patch * shapes.pretrained_grid,
            patch_size=shapes.patch,
            **_config(shapes.image, shapes),
        )
        clip = CLIPVisionModelWithProjection(config)
        tower, embeddings = clip.vision_model, clip.vision_model.embeddings
        self.patches, self.class_token = embeddings.patch_embedding, embeddings.class_embedding
        self.input_norm, self.final_norm = tower.pre_layrnorm, tower.post_layernorm
        self.blocks, self.projection = tower.encoder.layers, clip.visual_projection
        # Resized once. transformers' own forward pass would do it in every step.
        tokens = torch.empty(
            1, 1 + model.height * model.width // shapes.patch**2, config.hidden_size
        )
        resized = embeddings.interpolate_pos_encoding(tokens, *model.size)
        self.positions = nn.Parameter(resized.detach().clone())

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(tokens), 1, -1), tokens], 1)
        tokens = self.input_norm(tokens + self.positions)
        for block in self.blocks:
            penultimate, tokens = tokens, block(tokens, None)
        pooled = self.final_norm(tokens[:, 0])
        return penultimate[:, 0], pooled, self.projection(pooled)


class PromptStage(nn.Module):
    """Stage 1's loss: each person's four tokens through the frozen text tower, against features."""

    def __init__(self, model: Model, people: int) -> None:
        super().__init__()
        shapes = model.shapes
        clip = CLIPTextModelWithProjection(CLIPTextConfig(**_config(shapes.text, shapes)))
        tower = clip.requires_grad_(False).text_model
        self.blocks, self.final_norm = tower.encoder.layers, tower.final_layer_norm
        self.positions, self.projection = tower.embeddings.position_embedding, clip.text_projection
        self.template = nn.Buffer(0.02 * torch.randn(1, shapes.context, shapes.text.width))
        self.learned = nn.Parameter(0.02 * torch.randn(people, LEARNED_TOKENS, shapes.text.width))

    def forward(self, features: Tensor, people: Tensor) -> Tensor:
        template = self.template.expand(len(people), -1, -1)
        before, after = template[:, :FIRST_LEARNED], template[:, FIRST_LEARNED + LEARNED_TOKENS :]
        tokens = torch.cat([before, self.learned[people], after], 1) + self.positions.weight
        for block in self.blocks:
            tokens = block(tokens, None, is_causal=True)
        texts = self.projection(self.final_norm(tokens[:, END_TOKEN]))
        logits, same = features @ texts.T, (people[:, None] == people).float()
        targets = same / same.sum(1, keepdim=True)
        to_text = functional.cross_entropy(logits, targets)
        return to_text + functional.cross_entropy(logits.T, targets)


class EncoderStage(nn.Module):
    """Stage 2's loss: two identity losses, three triplets, and image to text."""

    def __init__(self, model: Model, people: int) -> None:
        super().__init__()
        self.encoder = ImageEncoder(model)
        self.texts = nn.Buffer(0.1 * torch.randn(people, model.shapes.embedding))
        self.heads = nn.ModuleList()
        for width in (model.shapes.image.width, model.shapes.embedding):
            neck, classifier = nn.BatchNorm1d(width), nn.Linear(width, people, bias=False)
            neck.bias.requires_grad_(False)
            nn.init.normal_(classifier.weight, std=0.001)
            self.heads.append(nn.Sequential(neck, classifier))

    def forward(self, images: Tensor, people: Tensor) -> Tensor:
        def cross_entropy(logits: Tensor) -> Tensor:
            return functional.cross_entropy(logits, people, label_smoothing=SMOOTHING)

        penultimate, pooled, projected = self.encoder(images)
        identity = cross_entropy(self.heads[0](pooled)) + cross_entropy(self.heads[1](projected))
        same = people[:, None] == people
        triplets = sum(_triplet(features, same) for features in (penultimate, pooled, projected))
        return IDENTITY_WEIGHT * identity + triplets + cross_entropy(projected @ self.texts.T)


def _triplet(features: Tensor, same: Tensor) -> Tensor:
    """Batch-hard. Masks stand in for CLIP-ReID's boolean indexing, which waits for the device."""
    lengths = features.pow(2).sum(1)
    distances = (lengths[:, None] + lengths - 2 * features @ features.T).clamp(min=1e-12).sqrt()
    positive = distances.masked_fill(~same, 0).amax(1)
    negative = distances.masked_fill(same, torch.inf).amin(1)
    return functional.relu(positive - negative + MARGIN).mean()
