# A store is one flat Zarr v3 group with consolidated metadata. Every chunk is written, compressed with
# Zstandard and ends in a CRC-32C.
#
# Lists of lists are flat. `lists` names each one: for `image_annotation`, the rows of image i are
# annotation_*[start : start + count], with start = image_annotation_start[i] and
# count = image_annotation_count[i] (a CF contiguous ragged array).
format: ctxdask-store
version: 1

dimensions:
  image: {chunk: 8192}
  annotation: {chunk: 16384}
  annotation_run: {chunk: 65536}
  annotation_point: {chunk: 32768}
  detection: {chunk: 16384}
  detection_run: {chunk: 65536}
  candidate: {chunk: 16384}
  annotation_pair: {chunk: 262144}
  detection_pair: {chunk: 262144}
  class: {chunk: 65536}
  setting: {chunk: 65536}
  table: {chunk: 65536}
  table_cell: {chunk: 1048576}
  xyxy: {size: 4}
  y_x0_x1: {size: 3}
  x_y_ring: {size: 3}

lists:
  image_annotation: {of: image, rows: annotation}
  image_detection: {of: image, rows: detection}
  image_annotation_pair: {of: image, rows: annotation_pair}
  image_detection_pair: {of: image, rows: detection_pair}
  annotation_run: {of: annotation, rows: annotation_run}
  annotation_point: {of: annotation, rows: annotation_point}
  detection_run: {of: detection, rows: detection_run}
  detection_candidate: {of: detection, rows: candidate}
  table_cell: {of: table, rows: table_cell}

variables:
  class: {dims: [class], dtype: str, meaning: "Class names; every label is an index into them"}
  setting: {dims: [setting], dtype: str, meaning: "Names of the labellings; a name ends in +scene_type where the scene type was assumed known"}

  image_name: {dims: [image], dtype: str, meaning: "The image's identity, unique in its dataset"}
  image_id: {dims: [image], dtype: str, meaning: "What detection files call the image"}
  image_numeric_id: {dims: [image], dtype: bool, meaning: "The source wrote the id as a number"}
  image_keyed: {dims: [image], dtype: bool, meaning: "The source gave the image, and its objects, ids of their own, as COCO does"}
  image_file_name: {dims: [image], dtype: str, meaning: "The photograph's name in the annotations"}
  image_photograph: {dims: [image], dtype: str, meaning: "Where the photograph was found; empty without one"}
  image_width: {dims: [image], dtype: int32, meaning: "Width of the frame"}
  image_height: {dims: [image], dtype: int32, meaning: "Height of the frame"}
  image_sized: {dims: [image], dtype: bool, meaning: "False where the true size is unknown; the frame is then 1 x 1, or the objects' extent"}
  image_scene_type: {dims: [image], dtype: str, meaning: "Such as indoor; empty where unknown"}
  image_set_aside: {dims: [image], dtype: bool, meaning: "The detectors were fitted on this image, so it is never scored"}
  image_fold: {dims: [image], dtype: int16, meaning: "The fold in which the image was scored; -1 if it was not"}

  annotation_id: {dims: [annotation], dtype: str, meaning: "The source's id, or else the object's place in its image"}
  annotation_numeric_id: {dims: [annotation], dtype: bool, meaning: "The source wrote the id as a number"}
  annotation_label: {dims: [annotation], dtype: int32, meaning: "Index into class"}
  annotation_xyxy: {dims: [annotation, xyxy], dtype: float64, meaning: "Continuous box, from the top-left corner of the upright picture"}
  annotation_crowd: {dims: [annotation], dtype: bool, meaning: "COCO's iscrowd"}
  annotation_difficult: {dims: [annotation], dtype: bool, meaning: "VOC's difficult"}
  annotation_parent: {dims: [annotation], dtype: int32, meaning: "Place in the image of the object that this is a part of; -1 for none"}
  annotation_horizontality: {dims: [annotation], dtype: float32, meaning: "Mean confidence of being a support surface; NaN if not measured"}
  annotation_mask: {dims: [annotation_run, y_x0_x1], dtype: int32, meaning: "Mask runs: the pixels x0 <= x < x1 of row y. An object with none is its box"}
  annotation_outline: {dims: [annotation_point, x_y_ring], dtype: float64, meaning: "Polygon points as annotated, each with the number of its ring"}

  detection_xyxy: {dims: [detection, xyxy], dtype: float64, meaning: "Continuous box"}
  detection_source_row: {dims: [detection], dtype: int64, meaning: "Place of an imported detection in its input; -1 for ctxdask's own"}
  detection_horizontality: {dims: [detection], dtype: float32, meaning: "Mean confidence of being a support surface; NaN if not measured"}
  detection_mask: {dims: [detection_run, y_x0_x1], dtype: int32, meaning: "Mask runs, as for annotations"}

  candidate_label: {dims: [candidate], dtype: int32, meaning: "Index into class"}
  candidate_score: {dims: [candidate], dtype: float64, meaning: "The detector's probability, or raw margin, for this class"}
  candidate_family: {dims: [candidate], dtype: int16, meaning: "Candidates of one detection and family split one probability by class frequency; -1 for none"}
  label_score: {dims: [candidate, setting], dtype: float32, meaning: "The candidate's score under the setting; NaN where the setting did not consider it"}
  label_kept: {dims: [candidate, setting], dtype: bool, meaning: "The candidate is its detection's final label. A detection with none is unknown"}

  annotation_pair_object: {dims: [annotation_pair], dtype: int32, meaning: "The object's place within its image"}
  annotation_pair_reference: {dims: [annotation_pair], dtype: int32, meaning: "The reference object's place"}
  annotation_pair_overlap_0: {dims: [annotation_pair], dtype: float32, meaning: "Share of the object within the reference's span along x"}
  annotation_pair_overlap_90: {dims: [annotation_pair], dtype: float32, meaning: "The same along y"}
  annotation_pair_low_0: {dims: [annotation_pair], dtype: float32, meaning: "The object's left end, where the reference spans -1 to 1"}
  annotation_pair_high_0: {dims: [annotation_pair], dtype: float32, meaning: "Its right end"}
  annotation_pair_low_90: {dims: [annotation_pair], dtype: float32, meaning: "Its top end"}
  annotation_pair_high_90: {dims: [annotation_pair], dtype: float32, meaning: "Its bottom end"}
  annotation_pair_horizontality: {dims: [annotation_pair], dtype: float32, meaning: "The object's horizontality less the reference's"}

  detection_pair_object: {dims: [detection_pair], dtype: int32, meaning: "The object's place within its image"}
  detection_pair_reference: {dims: [detection_pair], dtype: int32, meaning: "The reference object's place"}
  detection_pair_overlap_0: {dims: [detection_pair], dtype: float32, meaning: "Share of the object within the reference's span along x"}
  detection_pair_overlap_90: {dims: [detection_pair], dtype: float32, meaning: "The same along y"}
  detection_pair_low_0: {dims: [detection_pair], dtype: float32, meaning: "The object's left end, where the reference spans -1 to 1"}
  detection_pair_high_0: {dims: [detection_pair], dtype: float32, meaning: "Its right end"}
  detection_pair_low_90: {dims: [detection_pair], dtype: float32, meaning: "Its top end"}
  detection_pair_high_90: {dims: [detection_pair], dtype: float32, meaning: "Its bottom end"}
  detection_pair_horizontality: {dims: [detection_pair], dtype: float32, meaning: "The object's horizontality less the reference's"}

  table_name: {dims: [table], dtype: str, meaning: "Name of a table of counts"}
  table_kind: {dims: [table], dtype: str, meaning: "by_pair (row u * classes + v), by_class or overall (one row)"}
  table_bins: {dims: [table], dtype: int64, meaning: "The table's number of columns"}
  table_cell_row: {dims: [table_cell], dtype: int64, meaning: "Row of a cell that is not zero"}
  table_cell_bin: {dims: [table_cell], dtype: int32, meaning: "Column of that cell"}
  table_cell_value: {dims: [table_cell], dtype: int64, meaning: "Its count"}
