"""What the names of images and videos end in."""

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
# Photos that we can't read. A camera's raw file may pass for a TIFF, and give only its thumbnail.
UNREADABLE_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".gif", ".heic", ".heif", ".jxl", ".nef", ".orf", ".raf"}
)
VIDEO_SUFFIXES = frozenset(
    {".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
)
# A regular expression for an image's suffix, without its dot.
IMAGE_SUFFIX_PATTERN = f"(?:{'|'.join(suffix[1:] for suffix in sorted(IMAGE_SUFFIXES))})"
