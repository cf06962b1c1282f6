# Generated shelves. It needs no data, account or GPU.
base: quick
minutes: 2
data:
  class_path: ShelvesDataModule
