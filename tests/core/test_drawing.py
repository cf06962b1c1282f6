import numpy as np
import torch

from densekit.drawing import class_colours, contact_sheet, draw_boxes


def test_outlines_lie_on_each_boxs_outermost_pixels():
    image = np.zeros((40, 60, 3), dtype=np.uint8)
    drawn = draw_boxes(
        image, torch.tensor([[5.0, 10, 25, 30], [30, 0, 60, 40]]), [[255, 0, 0], [0, 9, 0]]
    )
    expected = np.zeros((40, 60), dtype=np.uint8)
    expected[10:30, 5:25] = 255
    expected[11:29, 6:24] = 0
    np.testing.assert_array_equal(drawn[..., 0], expected)
    assert drawn[39, 59, 1] == 9
    assert not image.any()


def test_no_boxes_and_far_boxes_draw_nothing():
    image = np.full((40, 60, 3), 7, dtype=np.uint8)
    for boxes in [], [[-1e12, -1e12, 1e12, 1e12]]:
        np.testing.assert_array_equal(draw_boxes(image, boxes, (255, 0, 0)), image)


def test_five_hundred_touching_boxes_leave_most_of_the_picture_visible():
    corners = np.mgrid[:25, :20].reshape(2, -1).T * 30
    image = np.full((600, 750, 3), 7, dtype=np.uint8)
    drawn = draw_boxes(image, np.hstack([corners, corners + 30]), (255, 0, 0))
    assert 0.8 < (drawn == image).all(axis=2).mean() < 0.9


def test_thin_lines_stand_out_on_dark_and_on_light_pictures():
    for background in 10, 190, 250:
        image = np.full((40, 60, 3), background, dtype=np.uint8)
        drawn = draw_boxes(image, [[5, 10, 25, 30]], class_colours([0]))
        assert abs(drawn[10, 10] @ [0.3, 0.59, 0.11] - background) > 100


def test_classes_get_distinct_colours():
    colours = class_colours(torch.arange(11))
    assert len(np.unique(colours, axis=0)) == 10
    assert class_colours([]).shape == (0, 3)


def test_a_contact_sheet_keeps_each_images_shape():
    shapes = [(50, 100), (200, 200), (300, 100)]
    images = [np.full((*shape, 3), 100 + n, dtype=np.uint8) for n, shape in enumerate(shapes)]
    sheet = contact_sheet(images, columns=2, cell_width=60)
    assert [(sheet[..., 0] == 100 + n).sum() for n in range(3)] == [30 * 60, 60 * 60, 90 * 30]


def test_a_long_caption_keeps_its_start_and_its_end():
    def sheet(name, digits, split):
        return contact_sheet([np.zeros((8, 8, 3), np.uint8)], [f"{name}.rf.{digits}.jpg ({split})"])

    first = sheet("frame_1", "0" * 80, "val")
    assert (first != sheet("frame_2", "0" * 80, "val")).any()
    assert (first != sheet("frame_1", "0" * 80, "test")).any()
