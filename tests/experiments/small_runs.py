"""Options that shrink a run to seconds, with no download."""

TINY_DETECTOR = [
    "--model.pretrained=false",
    "--model.network.backbone=test_resnet",
    "--model.network.width=32",
]
TINY_SIAMESE = [
    "--siamese.pretrained=false",
    "--siamese.network.backbone=test_resnet",
    "--siamese.network.width=8",
    "--siamese.network.roi_size=4",
]
FEW_SHELVES = [
    "--data.train_images=8",
    "--data.val_images=5",
    "--data.test_images=3",
    "--data.image_width=128",
    "--data.image_height=96",
]
TINY_DEMO = [
    "demo",
    *TINY_DETECTOR,
    *FEW_SHELVES,
    "--data.batch_size=4",
    "--data.eval_batch_size=1",
    "--trainer.max_steps=80",
    "--trainer.accelerator=cpu",
    "--validations=2",
]
TWO_CLASS_DEMO = [*TINY_DEMO, "--data.classes=2"]
