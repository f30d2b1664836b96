"""Image formats that we recognise but don't read, and what to do about each."""

from typing import NamedTuple

HEAD_BYTES = 132  # enough for every signature


class UnreadFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...]
    offset: int
    remedy: str


_TO_TIFF = "Save each image as a 16-bit TIFF or PNG, for example with {}"
# Cameras put these beside their JPEGs, and Pillow would take them for TIFFs.
RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".orf", ".pef", ".rw2", ".srw")
_FORMATS = (
    UnreadFormat(
        "HEIC",
        (),
        (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1"),
        4,
        "Convert it to JPEG or PNG, for example with heif-convert or pillow-heif",
    ),
    UnreadFormat("DICOM", (".dcm", ".dicom"), (b"DICM",), 128, _TO_TIFF.format("pydicom")),
    UnreadFormat("NIfTI", (".nii", ".nii.gz"), (), 0, _TO_TIFF.format("nibabel")),
    UnreadFormat("FITS", (".fits", ".fit"), (b"SIMPLE  =",), 0, _TO_TIFF.format("astropy")),
    UnreadFormat(
        "microscopy", (".czi", ".nd2", ".lif", ".svs"), (), 0, _TO_TIFF.format("Bio-Formats")
    ),
    UnreadFormat(
        "camera raw", (*RAW_SUFFIXES, ".cr3", ".raf"), (), 0, "Develop it to JPEG or TIFF first"
    ),
    UnreadFormat("JPEG XL", (".jxl",), (), 0, "Convert it to PNG, for example with djxl"),
    UnreadFormat("OpenEXR", (".exr",), (), 0, "Convert it to a floating-point TIFF"),
    UnreadFormat(
        "NumPy", (".npy",), (), 0, "Stack the arrays in one .npz with their labels, or save TIFFs"
    ),
)


def recognise(name: str, head: bytes = b"") -> UnreadFormat | None:
    """By the file's first bytes, or else by its name."""
    by_content = (x for x in _FORMATS if head.startswith(x.signatures, x.offset))
    by_name = (x for x in _FORMATS if name.lower().endswith(x.suffixes))
    return next(by_content, None) or next(by_name, None)
