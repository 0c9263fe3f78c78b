# Format 2 holds all that store-v1.yaml declares, the variables under `added`, and further named columns.
# A store of format 1 reads as if each added variable held its `default`.
# An image with more than 128 annotations has no rows along `annotation_pair`.
#
# The root's attribute `columns` lists them: each variable's name, with the column's own `name`, its `dtype`,
# its `width` if a row is a vector, and its `setting` if it is a result. Each has a row for every candidate.
# Variables are named candidate_data_NAME and label_data_SETTING_NAME, cut down to letters, digits and
# underscores. A row without a value holds NaN, -1, false or empty text.
format: ctxdask-store
version: 2
extends: 1

added_dimensions:
  judged: {chunk: 65536}

added:
  image_split: {dims: [image], dtype: str, default: "", meaning: "The dataset's own split, such as val; several are joined by commas"}
  image_checked: {dims: [image], dtype: str, default: "", meaning: "Empty if every class is annotated in full; else the names of those that are, each after a line break"}
  image_group: {dims: [image], dtype: str, default: "", meaning: "The name of one image of its group, which shares a fold; empty if it is alone, or no groups were looked for"}
  image_redundant: {dims: [image], dtype: bool, default: false, meaning: "A copy with all but the same annotations was learned from in its place"}
  annotation_area: {dims: [annotation], dtype: float64, default: .nan, meaning: "In pixels, as the source states it; NaN where it has none"}
  detection_detector: {dims: [detection], dtype: int16, default: 0, meaning: "Which of several detectors gave it, counted from 0"}
  candidate_proposed: {dims: [candidate], dtype: bool, default: false, meaning: "A setting proposed this class; the detector did not offer it, and its score is 0"}
  # Outcomes at an IoU of 0.5, the kept candidates matched first. The codes are 0 correct, 1 class, 2 location,
  # 3 both, 4 duplicate, 5 background, 6 missed, 7 ignored and 8 unscored. Format 1 has no rows along `judged`.
  judged: {dims: [judged], dtype: str, default: "", meaning: "The settings whose outcomes are stored; detector stands for the detector's own scores"}
  outcome_of_candidate: {dims: [candidate, judged], dtype: int8, default: 8, meaning: "0 correct, 1 class, 2 location, 3 both, 4 duplicate, 5 background, 7 ignored, 8 unscored"}
  outcome_annotation: {dims: [candidate, judged], dtype: int32, default: -1, meaning: "The place, in its image, of the annotation that the candidate matches or that its error is about; -1 for none"}
  outcome_iou: {dims: [candidate, judged], dtype: float32, default: 0, meaning: "The candidate's IoU with that annotation"}
  outcome_of_annotation: {dims: [annotation, judged], dtype: int8, default: 8, meaning: "0 found by a kept candidate, 1 given the wrong class, 2 badly located, 6 missed, 7 ignored, 8 unscored"}
  outcome_finder_score: {dims: [annotation, judged], dtype: float32, default: .nan, meaning: "The score of the candidate that found the annotation; NaN for none"}

# What the variables may hold, in either format. Readers and `ctxdask info` refuse anything else.
#   finite     no NaN and no infinity
#   min, max   inclusive bounds
#   index      a row of that dimension
#   one_of     one of these texts
#   place_in   less than the number of the image's rows in that list
# Besides, the lists of each `*_start` and `*_count` follow one another and cover their dimension, a mask's
# runs are sorted, and a table's cells lie inside it.
values:
  image_width: {min: 1}
  image_height: {min: 1}
  image_fold: {min: -1}
  annotation_label: {index: class}
  annotation_xyxy: {finite: true}
  annotation_parent: {min: -1, place_in: image_annotation}
  annotation_mask: {min: -170000000, max: 170000000}
  annotation_outline: {finite: true}
  detection_xyxy: {finite: true}
  detection_source_row: {min: -1}
  detection_detector: {min: 0, max: 31}
  detection_mask: {min: -170000000, max: 170000000}
  candidate_label: {index: class}
  candidate_score: {finite: true}
  candidate_family: {min: -1}
  outcome_of_candidate: {min: 0, max: 8}
  outcome_annotation: {min: -1, place_in: image_annotation}
  outcome_of_annotation: {min: 0, max: 8}
  annotation_pair_object: {min: 0, place_in: image_annotation}
  annotation_pair_reference: {min: 0, place_in: image_annotation}
  detection_pair_object: {min: 0, place_in: image_detection}
  detection_pair_reference: {min: 0, place_in: image_detection}
  table_kind: {one_of: [by_pair, by_class, overall]}
  table_bins: {min: 0}
  table_cell_row: {min: 0}
  table_cell_bin: {min: 0}
