import pytest

from shapefirst.errors import InputError
from shapefirst.files import write_json
from vclr.data.annotations import read_training_set

SQUARE = [[0, 0, 9, 0, 9, 9, 0, 9]]


def coco(path, annotations, names=("a.jpg",), width=40):
    images = [
        {"id": index, "file_name": name, "width": width, "height": 30} for index, name in enumerate(names)
    ]
    defaults = {"image_id": 0, "category_id": 0, "bbox": [0, 0, 10, 10], "segmentation": SQUARE}
    categories = [{"id": 0, "name": "Person"}, {"id": 7, "name": "sofa"}, {"id": 90, "name": "zebra"}]
    annotations = [{**defaults, "id": index, **item} for index, item in enumerate(annotations)]
    write_json(path, {"images": images, "annotations": annotations, "categories": categories})
    return path


def test_only_known_objects_are_loaded_and_only_they_displace_proposals(tmp_path):
    far = {"category_id": 90, "bbox": [20, 0, 10, 10]}
    truth = coco(tmp_path / "a.json", [{}, {"category_id": 7}, far, {"iscrowd": 1}])
    proposals = coco(tmp_path / "p.json", [{"bbox": [0, 0, 10, 19]}, {"bbox": [0, 0, 10, 20]}, far])
    (image,) = read_training_set(truth, "voc", proposals)
    assert [item.id for item in image.instances] == [0, 1]
    assert [item.id for item in image.proposals] == [1, 2]


def test_faults_in_proposals_are_said_with_count_and_first_id(tmp_path):
    truth = coco(tmp_path / "a.json", [{}])
    proposals = coco(
        tmp_path / "p.json", [{}, {"segmentation": None}, {"segmentation": [[1, 2]]}], ["a.jpg", "b.jpg"]
    )
    with pytest.warns(UserWarning) as said:
        read_training_set(truth, "all", proposals)
    assert "2 annotations without a segmentation, first id 1" in str(said[0].message)
    assert "1 images that the dataset lacks, first id 1 (b.jpg)" in str(said[1].message)


@pytest.mark.parametrize(
    ("known", "proposals", "message"),
    [
        (["persn"], {}, "did you mean 'person'"),
        (["zebra"], {}, "no object of the known classes"),
        ("imagenet", {}, "must be a list of class names"),
        ("all", {"names": ["other.jpg"]}, "lists none of the dataset's images"),
        ("all", {"width": 41}, "a.jpg is 41×30"),
        ("all", {"annotations": [{"image_id": 5}]}, "1 annotations of unlisted images, first image id 5"),
        ("all", {"annotations": [{"segmentation": []}]}, "Training needs masks"),
    ],
)
def test_mistakes_are_named(tmp_path, known, proposals, message):
    with pytest.raises(InputError, match=message):
        proposed = coco(tmp_path / "p.json", **{"annotations": [{}], **proposals})
        read_training_set(coco(tmp_path / "a.json", [{}]), known, proposed)
