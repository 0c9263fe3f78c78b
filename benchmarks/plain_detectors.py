"""The classic detectors as one would first write them with scikit-image and scikit-learn: the baselines.

They take the fitted parameters of ours, and work at the same resolutions, scales and strides.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from skimage import color, feature, filters, measure, transform
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from ctxdask.detectors import boosting, grid, pixel, pyramid, surface, view
from ctxdask.detectors.sliding import MOST_DETECTIONS, suppress


def _levels(picture, least_shape):
    grey = color.rgb2gray(picture).astype(np.float32)
    for level in transform.pyramid_gaussian(grey, downscale=pyramid.STEP):
        if np.any(np.less(level.shape, least_shape)):
            return
        yield level, len(grey) / len(level)


def _best_boxes(detector, scored_levels):
    boxes, scores = [], []
    for margins, scale in scored_levels:
        row, column = np.indices(margins.shape).reshape(2, -1)
        corners = [column, row, column + detector.columns, row + detector.rows]
        boxes.append(np.column_stack(corners) * detector.CELL * scale)
        scores.append(margins.ravel())
    return np.vstack(boxes)[suppress(np.vstack(boxes), np.concatenate(scores), MOST_DETECTIONS)]


def plain_hog(detector):
    svm = LinearSVC()
    svm.coef_, svm.intercept_ = detector.weights.reshape(1, -1), np.array([detector.bias])

    def margins(level):
        blocks = feature.hog(level, 9, (8, 8), (2, 2), feature_vector=False)
        windows = sliding_window_view(blocks.reshape(*blocks.shape[:2], -1), detector.weights.shape)
        return svm.decision_function(windows.reshape(-1, svm.coef_.size)).reshape(windows.shape[:2])

    least = (8 * (detector.rows + 2), 8 * (detector.columns + 2))
    return lambda picture: _best_boxes(
        detector, [(margins(level), scale) for level, scale in _levels(picture, least)]
    )


def plain_boosting(detector):
    def margins(level):
        strongest = {}
        for patch in np.unique(detector.voters[:, 2]):
            found = feature.match_template(level, detector.patches[:, patch].reshape(boosting.PATCH, -1))
            strongest[patch] = ndimage.maximum_filter(np.abs(found[::2, ::2]), 3)[1:-1:2, 1:-1:2]
        rows, columns = np.subtract(strongest[patch].shape, (detector.rows + 2, detector.columns + 2))
        stumps = zip(detector.voters, detector.thresholds, detector.votes, strict=True)
        return sum(
            vote * (strongest[patch][y : y + rows, x : x + columns] >= threshold)
            for (y, x, patch), threshold, vote in stumps
        )

    least = (4 * detector.rows + 20, 4 * detector.columns + 20)
    return lambda picture: _best_boxes(
        detector, [(margins(level), scale) for level, scale in _levels(picture, least)]
    )


def _largest_regions(mask, values, most):
    regions = measure.regionprops(measure.label(mask, connectivity=1), values)
    large = [region for region in regions if region.num_pixels >= pixel.LEAST_SHARE * mask.size]
    return sorted(large, key=lambda region: -region.num_pixels)[:most]


def plain_pixel(detector):
    mixture = GaussianMixture(len(detector.weights))
    mixture.weights_, mixture.means_ = detector.weights, detector.means
    mixture.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(detector.covariances)).transpose(0, 2, 1)

    def detect(picture):
        density = np.exp(mixture.score_samples(picture.reshape(-1, 3))).reshape(picture.shape[:2])
        posterior = density / (density + 256.0**-3)
        regions = _largest_regions(posterior >= detector.threshold, posterior, pixel.MOST_REGIONS)
        return [(one.image_filled, posterior[one.slice][one.image_filled].mean()) for one in regions]

    return detect


def _classifier(layers):
    network = MLPClassifier()
    network.coefs_, network.intercepts_ = [layer[:-1] for layer in layers], [layer[-1] for layer in layers]
    network.n_layers_, network.n_outputs_, network.out_activation_ = len(layers) + 1, 3, "logistic"
    return network


def plain_surface(layout):
    """The layout, on features of the same number and cost but not the same values, and its regions."""
    networks = [_classifier(network.layers) for network in layout.networks]
    side, cells = view.SIDE, view.CELLS

    def detect(picture):
        small = transform.resize(picture, (side, side))
        votes = feature.hog(color.rgb2gray(small), 9, (4, 4), (1, 1), feature_vector=False).reshape(
            cells, cells, -1
        )
        colours = transform.downscale_local_mean(small, (4, 4, 1))
        channels = np.dstack([colours, color.rgb2hsv(colours)[..., 1], votes.sum(axis=2), votes])
        near, wide, beside = (filters.gaussian(channels, sigma, channel_axis=2) for sigma in (1.2, 3.5, 2))
        around = [np.roll(beside, shift, axis) for axis in (0, 1) for shift in (5, -5)]
        means = [near.mean(axis=axis, keepdims=True) + 0 * near for axis in (1, 0, (0, 1))]
        y, x = np.indices((cells, cells)) * 4 / (cells - 1) - 2
        features = np.dstack([channels, near, wide, *around, *means, y, x, abs(x), abs(y)])
        confidence = np.mean([one.predict_proba(features.reshape(cells**2, -1)) for one in networks], axis=0)
        confidence = confidence[:, :2].reshape(cells, cells, 2)
        confidence = transform.resize(confidence, (grid.GRID, grid.GRID))
        cluster = KMeans(3, init=surface.FIRST_CENTRES).fit_predict(confidence.reshape(-1, 2))
        cluster = cluster.reshape(grid.GRID, grid.GRID)
        found = []
        for number in range(3):
            for region in _largest_regions(cluster == number, confidence, surface.MOST_REGIONS):
                mask = np.zeros(cluster.shape, bool)
                mask[region.slice] = region.image
                found.append((transform.resize(mask, picture.shape[:2]), region.intensity_mean))
        return found

    return detect
