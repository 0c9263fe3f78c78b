"""Our trees and networks beside LightGBM's and scikit-learn's trees, inside the default model's scorer."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

import lightgbm
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.common import best_seconds, print_table
from benchmarks.real_detectors import load
from ctxdask.arrays import kernel
from ctxdask.correction import fit_learned, scorer
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import measure
from ctxdask.learning import mixture
from ctxdask.learning.network import Networks
from ctxdask.splits import assign_folds
from ctxdask.tables import Table, concat

LEAVES, RATE, L2_PENALTY = 15, 0.08, 20.0
NODES = 2 * LEAVES - 1


@dataclass(frozen=True, eq=False)
class Forest(Table):
    """A peer's trees, by (tree, node). A leaf has feature -1, and its value in place of a threshold."""

    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray

    @staticmethod
    def of(trees):
        """From each tree's rows of (feature, threshold, left, right)."""
        nodes = np.array([np.pad(np.array(tree, float), ((0, NODES - len(tree)), (0, 0))) for tree in trees])
        return Forest(nodes[..., 0].astype(np.int32), nodes[..., 1].copy(), nodes[..., 2:].astype(np.uint32))

    def apply(self, columns):
        return _walk(columns, self.feature, self.threshold, self.children)


@kernel()
def _walk(columns, feature, threshold, children):
    total = np.zeros(columns.shape[1])
    for tree in range(len(feature)):
        for row in range(len(total)):
            node = np.uint32(0)
            while feature[tree, node] >= 0:
                right = columns[np.uint32(feature[tree, node]), row] > threshold[tree, node]
                node = children[tree, node, np.uint32(right)]
            total[row] += threshold[tree, node]
    return total


def light_gbm(features, rows, start, target, count, seed, **_):
    options = {"objective": "cross_entropy", "num_leaves": LEAVES, "learning_rate": RATE, "max_bin": 31}
    options |= {"lambda_l2": L2_PENALTY, "feature_fraction_bynode": 0.25, "seed": seed, "verbose": -1}
    options |= {"bagging_fraction": 0.5, "bagging_freq": 1, "num_threads": 1}
    booster = lightgbm.train(
        options, lightgbm.Dataset(features[rows], target[rows], init_score=start[rows]), count
    )

    def listed(node, place=0):
        if "leaf_value" in node:
            return [(-1, node["leaf_value"], 0, 0)]
        left = listed(node["left_child"], place + 1)
        after = place + 1 + len(left)
        own = node["split_feature"], node["threshold"], place + 1, after
        return [own, *left, *listed(node["right_child"], after)]

    forest = Forest.of([listed(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]])
    assert np.allclose(forest.apply(features[:50].T.copy()), booster.predict(features[:50], raw_score=True))
    return forest


def scikit_learn(features, rows, start, target, count, seed, **_):
    """Its public interface takes neither starting log-odds nor soft targets, so we put them in its loss."""
    from sklearn._loss import HalfBinomialLoss

    class Loss(HalfBinomialLoss):
        def fit_intercept_only(self, y_true, sample_weight=None):
            return np.float64(0)

        def gradient_hessian(self, y_true, raw_prediction, **options):
            shifted = raw_prediction.ravel() + start[rows]
            return super().gradient_hessian(target[rows].astype(float), shifted, **options)

    model = HistGradientBoostingClassifier(
        learning_rate=RATE, max_iter=count, max_leaf_nodes=LEAVES, max_bins=32
    )
    model.set_params(l2_regularization=L2_PENALTY, max_features=0.25, early_stopping=False, random_state=seed)
    model._get_loss = lambda sample_weight: Loss()
    model.fit(features[rows], target[rows] > 0.5)
    forest = Forest.of(
        [
            [
                (-1, n["value"], 0, 0)
                if n["is_leaf"]
                else n[["feature_idx", "num_threshold", "left", "right"]].item()
                for n in tree.nodes
            ]
            for (tree,) in model._predictors
        ]
    )
    assert np.allclose(forest.apply(features[:50].T.copy()), model.decision_function(features[:50]))
    return forest


def fit(scenes, context, peer):
    """The model, and the CPU seconds that its trees and its networks took."""
    seconds = {"trees": 0.0, "networks": 0.0}

    def timed(name, job):
        def run(*arguments, **options):
            began = time.process_time()
            result = job(*arguments, **options)
            seconds[name] += time.process_time() - began
            return result

        return run

    with (
        patch.object(scorer, "train", timed("networks", scorer.train)),
        patch.object(scorer, "boost", timed("trees", peer or scorer.boost)),
        patch.object(scorer.Binned, "of", timed("trees", np.asarray if peer else scorer.Binned.of)),
    ):
        return fit_learned(scenes, context, steps=("rule", "score")), seconds


def matched(model, scenes, parts):
    with ExitStack() as stack:
        if len(parts) == 1:
            stack.enter_context(patch.object(scorer, "_TREE_SHARE", float("trees" in parts)))
        if "networks" not in parts:
            stack.enter_context(
                patch.object(Networks, "apply", lambda _, rows, label: np.zeros((len(rows), 3)))
            )
        return match(scenes, model.label(scenes).score)


def milliseconds(model, scenes):
    """To answer for 100 real rows. They differ from call to call, so that no branch can be memorised."""
    with patch.object(Networks, "apply", autospec=True, side_effect=Networks.apply) as spy:
        model.label(scenes[:400])
    networks, features, label = spy.call_args.args
    batches = [(features[at : at + 100], label[at : at + 100]) for at in range(0, 5000, 100)]
    trees = model.scorer.any_trees, model.scorer.tight_trees
    jobs = {
        "trees": lambda: [one.apply(rows.T.copy()) for rows, _ in batches for one in trees],
        "networks": lambda: [networks.apply(*batch) for batch in batches],
    }
    return {name: 1000 * best_seconds(job, 5, time.process_time) / len(batches) for name, job in jobs.items()}


def compare(detector):
    scenes, context = load(detector)
    fold = assign_folds(scenes.images, 2)
    plain = measure(match(scenes)).overall
    fit(scenes[:300], context, None)
    for name, peer in ("our", None), ("LightGBM's", light_gbm), ("scikit-learn's", scikit_learn):
        fitted = [fit(scenes[fold != held], context, peer) for held in (0, 1)]
        answer = milliseconds(fitted[0][0], scenes)
        for parts in [("trees", "networks"), ("trees",)] + [("networks",)] * (peer is None):
            found = [matched(model, scenes[fold == held], parts) for held, (model, _) in enumerate(fitted)]
            result = measure(concat(found)).overall
            yield (
                detector,
                " and ".join(f"{name} trees" if part == "trees" else "our networks" for part in parts),
                f"{100 * (result.ap - plain.ap):+.2f}",
                f"{100 * (result.coco_ap - plain.coco_ap):+.2f}",
                f"{np.mean([sum(seconds[part] for part in parts) for _, seconds in fitted]):.1f}",
                f"{sum(answer[part] for part in parts):.2f}",
            )


def mixtures():
    points, compiled = np.random.default_rng(0).beta(2, 3, (343, 2)), kernel(cache=False, fastmath=True)
    library = {"_exp": lambda value: np.exp(max(value, np.float32(-40))), "_log": lambda value: np.log(value)}
    for names in [], ["_log"], ["_exp"], ["_exp", "_log"]:
        functions = {name: library[name] for name in names}
        functions |= {name: getattr(mixture, name).py_func for name in ("_expect", "_run_em")}
        with patch.multiple(mixture, **{name: compiled(one) for name, one in functions.items()}):
            likelihood = mixture.fit_mixture(points).log_likelihood
            seconds = best_seconds(lambda: mixture.fit_mixture(points), clock=time.process_time)
        yield ", ".join(names).replace("_", "") or "neither", f"{likelihood:.4f}", f"{seconds:.2f}"


if __name__ == "__main__":
    print_table(
        "Learners, fitted on half the images and scored on the other half, both ways",
        ["Detector", "Learner", "AP50 gain", "COCO AP gain", "Fit (s)", "100 rows (ms)"],
        (row for detector in ("tiny-yolo", "detr") for row in compare(detector)),
    )
    print_table("Mixtures", ["From the C library", "Log likelihood", "CPU seconds"], mixtures())
