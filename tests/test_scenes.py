import numpy as np
import pytest

from shapefirst.scenes import CAMERA, HALF_VIEW, SHAPES, Solid, random_solids, render


def test_a_sphere_on_the_axis_has_its_true_depth_and_outline():
    radius, distance = 0.7, np.linalg.norm(CAMERA)
    centre = CAMERA * radius / CAMERA[2]
    scene = render([Solid("sphere", "blue", "rubber", centre[0], centre[1], radius)], 201)
    away = distance - np.linalg.norm(centre)
    outline = np.tan(np.arcsin(radius / away)) / HALF_VIEW * 201 / 2
    assert scene.depth[100, 100] == pytest.approx(away - radius, abs=1e-4)
    assert scene.masks[0].sum() == pytest.approx(np.pi * outline**2, rel=0.02)
    assert scene.image[100, 100].argmax() == 2


def test_shapes_nest_as_their_volumes_do():
    cube, sphere, cylinder = (
        render([Solid(shape, "red", "metal", 0, 0, 0.7)], 96).masks[0] for shape in SHAPES
    )
    assert (sphere <= cylinder).all() and (cylinder <= cube).all()
    assert sphere.sum() < cylinder.sum() < cube.sum()


def test_masks_are_exactly_where_depth_leaves_the_floor():
    scene, floor = render(random_solids(np.random.default_rng(0), 7), 96), render([], 96)
    assert np.array_equal(scene.masks.sum(0), scene.depth < floor.depth)
