"""Cards as their drivers describe them."""

from perfsuite.hardware.devices import Device

KIB, MIB, GIB = 2**10, 2**20, 2**30

A100 = Device("NVIDIA A100-SXM4-80GB", 108, 40 * MIB, 80 * GIB, 163 * KIB, 80, 1410e6, 2039e9)
L4 = Device("NVIDIA L4", 58, 48 * MIB, 22 * GIB, 99 * KIB, 89, 2040e6, 300e9)
RTX_4090 = Device("NVIDIA GeForce RTX 4090", 128, 72 * MIB, 24 * GIB, 99 * KIB, 89, 2520e6, 1008e9)
H100 = Device("NVIDIA H100 80GB HBM3", 132, 50 * MIB, 79 * GIB, 227 * KIB, 90, 1980e6, 3352e9, 63e9)
B200 = Device("NVIDIA B200", 148, 126 * MIB, 178 * GIB, 227 * KIB, 100, 1965e6, 7672e9)
RTX_5090 = Device("NVIDIA GeForce RTX 5090", 170, 96 * MIB, 32 * GIB, 99 * KIB, 120, 2407e6, 1792e9)
