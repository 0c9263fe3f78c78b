"""Histograms of oriented gradients."""

import numpy as np

from ctxdask.arrays import Floats, kernel

BINS = 9
CLIP = 0.2
FLAT = 100.0
"""Added to a block's norm, so that the noise of a flat area is not stretched into texture."""


@kernel(fastmath=True)
def orientation_histograms(grey: Floats, left: int, right: int, cell: int) -> Floats:
    """Gradient magnitudes by (cell row, cell column, unsigned orientation), interpolated along all three.

    `grey[:, left:right]` has `cell // 2 + 1` pixels to spare on every side. Bin k is centred on 20 k degrees.
    """
    rows, columns = (grey.shape[0] - 2) // cell - 1, (right - left - 2) // cell - 1
    width = (columns + 1) * cell
    histograms = np.empty((rows, columns, BINS), np.float32)
    # Whole pixel rows are summed bin by bin, which vectorises where scattering each pixel would not.
    sums = np.zeros((2, BINS, width), np.float32)
    polar = np.empty((2, width), np.float32)
    zero, one, bins = np.float32(0), np.float32(1), np.float32(BINS)
    for band in range(rows + 1):
        upper, lower = sums[band % 2], sums[1 - band % 2]
        for step in range(cell):
            y = band * cell + step
            above, here, below = grey[y, left:], grey[y + 1, left:], grey[y + 2, left:]
            for x in range(width):
                dx, dy = here[x + 2] - here[x], below[x + 1] - above[x + 1]
                # The arctangent in bins, about 45 degrees, by a polynomial good to a 200th of a degree.
                t = (abs(dy) - abs(dx)) / (abs(dy) + abs(dx) + np.float32(1e-9))
                square = t * t
                tail = np.float32(0.41902) - np.float32(0.11169) * square
                angle = np.float32(2.25) + t * (
                    np.float32(2.86254) + square * (square * tail - np.float32(0.92008))
                )
                polar[0, x] = np.sqrt(dx * dx + dy * dy)
                polar[1, x] = angle if dx * dy >= zero else bins - angle
            downward = np.float32((step + 0.5) / cell)
            for k in range(BINS):
                for x in range(width):
                    apart = abs(polar[1, x] - np.float32(k))
                    near = one - (apart if apart < bins - apart else bins - apart)
                    vote = polar[0, x] * (near if near > zero else zero)
                    upper[k, x] += vote - vote * downward
                    lower[k, x] += vote * downward
        for k in range(BINS):
            for column in range(columns if band > 0 else 0):
                pixels = upper[k, column * cell :]
                total = zero
                for x in range(2 * cell):
                    total += pixels[x] * (np.float32(cell) - abs(np.float32(x) - np.float32(cell - 0.5)))
                histograms[band - 1, column, k] = total / np.float32(cell)
            for x in range(width):
                upper[k, x] = zero
    return histograms


@kernel(fastmath=True)
def normalised_blocks(histograms: Floats) -> Floats:
    """Each 2 x 2 block of cells, scaled to unit length, clipped and scaled again (L2-Hys)."""
    rows, columns = histograms.shape[0] - 1, histograms.shape[1] - 1
    blocks, cells = np.empty((rows, columns, 4 * BINS), np.float32), histograms.ravel()
    # By (channel, column), so that every loop runs along a row of blocks and vectorises.
    line, energy = np.empty((4 * BINS, columns), np.float32), np.empty((2, columns), np.float32)
    for row in range(rows):
        energy[0], energy[1] = FLAT**2, 0.1
        for k in range(4 * BINS):
            first = np.uint64((row + k // (2 * BINS)) * (columns + 1) * BINS + k % (2 * BINS))
            for column in range(columns):
                line[k, column] = cells[first + np.uint64(column * BINS)]
            for column in range(columns):
                energy[0, column] += line[k, column] * line[k, column]
        for column in range(columns):
            energy[0, column] = np.float32(1) / np.sqrt(energy[0, column])
        for k in range(4 * BINS):
            for column in range(columns):
                value = line[k, column] * energy[0, column]
                line[k, column] = value = value if value < np.float32(CLIP) else np.float32(CLIP)
                energy[1, column] += value * value
        for column in range(columns):
            scale = np.float32(1) / np.sqrt(energy[1, column])
            for k in range(4 * BINS):
                blocks[row, column, k] = line[k, column] * scale
    return blocks
