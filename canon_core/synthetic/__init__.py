"""Generate models with known canonical poses and parts, for the demo, the tests and training.

A generator adds solids to a `MeshBuilder`, which it calls `b`. Its name without `build_` is the model's category and
part of the seed, so renaming a generator, or reordering its random draws, changes its models.
"""

from collections.abc import Callable

import numpy as np

from canon_core.synthetic import animals, appliances, environments, furniture, props, vehicles
from canon_core.synthetic.builder import MeshBuilder, SyntheticModel
from canon_core.synthetic.glb import write_glb

__all__ = [
    "ALL_GENERATORS",
    "ENVIRONMENT_GENERATORS",
    "KIT_PIECE_GENERATORS",
    "OBJECT_GENERATORS",
    "SyntheticModel",
    "generate_model",
    "write_glb",
]

GeneratorRegistry = dict[str, Callable[[MeshBuilder], None]]


def _build_registry(*generators: Callable[[MeshBuilder], None]) -> GeneratorRegistry:
    return {generator.__name__.removeprefix("build_"): generator for generator in generators}


OBJECT_GENERATORS = _build_registry(
    furniture.build_chair, furniture.build_bench, furniture.build_couch, furniture.build_table, furniture.build_cabinet,
    furniture.build_lamp, furniture.build_piano, furniture.build_monitor, vehicles.build_car, vehicles.build_truck,
    vehicles.build_tank, vehicles.build_locomotive, vehicles.build_plane, vehicles.build_helicopter,
    vehicles.build_boat, vehicles.build_bicycle, animals.build_animal, animals.build_bird, animals.build_head,
    props.build_mug, props.build_teapot, props.build_guitar, props.build_camera, props.build_firearm,
)  # fmt: skip
"""Objects with a canonical pose."""
ENVIRONMENT_GENERATORS = _build_registry(environments.build_room, environments.build_terrain)
"""Models with an up axis but no front."""
KIT_PIECE_GENERATORS = _build_registry(
    environments.build_wall, environments.build_fence, environments.build_stairs, environments.build_tile,
    environments.build_rock, environments.build_bracket,
)  # fmt: skip
"""Models with no canonical pose."""
RARE_OBJECT_GENERATORS = _build_registry(
    appliances.build_bed, appliances.build_bathtub, appliances.build_toilet, appliances.build_fridge,
    appliances.build_washer, appliances.build_microwave, appliances.build_speaker, appliances.build_laptop,
    appliances.build_streetlight, props.build_vase, props.build_bottle, props.build_bowl, props.build_can,
    props.build_pan, props.build_phone, props.build_hammer, props.build_figure, props.build_jug, props.build_urn,
    props.build_camcorder, vehicles.build_bus, animals.build_duck, animals.build_flier, animals.build_fish,
    animals.build_toy, animals.build_insect,
)  # fmt: skip
"""Objects with a canonical pose, in categories that have few real training assets."""
ALL_GENERATORS = OBJECT_GENERATORS | ENVIRONMENT_GENERATORS | KIT_PIECE_GENERATORS | RARE_OBJECT_GENERATORS


def generate_model(category: str, seed: int = 0) -> SyntheticModel:
    """Generate a model of `category`, which is a key of `ALL_GENERATORS`."""
    builder = MeshBuilder(np.random.default_rng([seed, *category.encode()]))
    if category in KIT_PIECE_GENERATORS:
        builder.symmetry = "free"
    ALL_GENERATORS[category](builder)
    return builder.build_model()
