"""Which CUDA goes with which driver and which GPU, for where the driver cannot be asked."""

# The oldest driver for each CUDA major, from NVIDIA's "CUDA Compatibility" guide. For messages
# only: whether a driver will do is what it says itself, in cuDriverGetVersion().
DRIVER_FLOORS = {11: 450, 12: 525, 13: 580}

# For a driver that cannot be asked: each branch, and the CUDA that came with it (12020 is 12.2).
# From the toolkit's release notes, and the versions of NVIDIA's cuda-compat packages. On Windows a
# branch's numbers run on, and stay below the next branch's: 537.13 is of 535.
CUDA_OF_DRIVERS = {
    **{384: 9000, 390: 9010, 396: 9020, 410: 10000, 418: 10010, 440: 10020},
    **{450: 11000, 455: 11010, 460: 11020, 465: 11030, 470: 11040},
    **{495: 11050, 510: 11060, 515: 11070, 520: 11080},
    **{525: 12000, 530: 12010, 535: 12020, 545: 12030, 550: 12040},
    **{555: 12050, 560: 12060, 565: 12070, 570: 12080, 575: 12090},
    **{580: 13000, 590: 13010, 595: 13020, 610: 13030, 615: 13040, 620: 13050},
}

# Each GPU's compute capability, from Kepler on, and the first CUDA that knows it. A driver for an
# older CUDA cannot run it. 0 is any before CUDA 9.0. A release's cuda.h lists those that it knows.
# None lists 8.8, which has the bound of 8.7 here.
CUDA_OF_GPUS = {
    **dict.fromkeys((30, 32, 35, 37, 50, 52, 53, 60, 61, 62), 0),
    **{70: 9000, 72: 9010, 75: 10000, 80: 11000, 86: 11010, 87: 11040, 88: 11040},
    **{89: 11080, 90: 11080, 100: 12080, 103: 12090, 107: 13040, 110: 13000},
    **{120: 12080, 121: 12090},
}
# These GPUs share a chip with an Arm processor: the Jetsons, and DGX Spark's.
GPUS_OF_ARM = (32, 53, 62, 72, 87, 110, 121)

# The usual GPUs of each compute capability. Each is a pattern for whole words of a name, in upper
# case, with a space between letters and the number that follows them: "A100" is "A 100".
NAMES_OF_GPUS = {
    35: "K [24]0[CMX]?",
    37: "K 80",
    52: "M (40|60)|GTX 9[5-8]0",
    60: "G?P 100",
    61: "P (4|40|[2456]000)|10[5-8]0|TITAN XP",
    70: "G?V 100S?|TITAN V",
    72: "XAVIER",
    75: "T (4G?|400|600|1000)|MX 450|16[356]0|20[678]0|QUADRO RTX [34568]000|TITAN RTX",
    80: "A (30|100|800)",
    86: "A (2|10G?|16|40|[1-6][05]00)|2050|30[5-9]0",
    87: "ORIN",
    89: "L (4|20|40S?)|40[5-9]0|ADA",
    90: "H (20|100|200|800)|GH 200",
    100: "G?B 200",
    103: "G?B 300",
    110: "THOR",
    120: "50[5-9]0|RTX PRO [0-9]+",
    121: "GB 10|DGX SPARK",
}
