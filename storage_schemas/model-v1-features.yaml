# The 114 features of every model of format 1, which did not record them.
- name: detector
  columns: [log_odds, confidence, raw_log_odds, in_family]
  constants: {}
- name: priors
  columns: [size_fit, ground_fit, place_fit, fill_fit, horizontality_fit, size_log_density, class_log_frequency,
    log_width, log_height, log_aspect, width, height, top, bottom, off_centre, at_side, at_top, at_bottom, outside_frame,
    has_mask, fill, horizontality, grid_x, grid_y, grid, anchor_log_density, anchor, confident_anchor]
  constants:
    grids:
    - [14, 14]
    - [10, 8]
    - [8, 8]
    - [1, 8]
    - [1, 8]
    place_bins: 256
    size_bins: 84
- name: duplicates
  columns: [higher_same_class_mass_iou_0, higher_same_class_mass_iou_25, higher_same_class_mass_iou_50, higher_same_class_mass_iou_75,
    higher_same_class_mass_iou_100, higher_same_class_iou, higher_same_class_strongest, higher_same_class_inside,
    higher_same_class_covers, lower_same_class_mass_iou_0, lower_same_class_mass_iou_25, lower_same_class_mass_iou_50,
    lower_same_class_mass_iou_75, lower_same_class_mass_iou_100, lower_same_class_iou, lower_same_class_strongest,
    lower_same_class_inside, lower_same_class_covers, higher_other_class_mass_iou_0, higher_other_class_mass_iou_25,
    higher_other_class_mass_iou_50, higher_other_class_mass_iou_75, higher_other_class_mass_iou_100, higher_other_class_iou,
    higher_other_class_strongest, higher_other_class_inside, higher_other_class_covers, lower_other_class_mass_iou_0,
    lower_other_class_mass_iou_25, lower_other_class_mass_iou_50, lower_other_class_mass_iou_75, lower_other_class_mass_iou_100,
    lower_other_class_iou, lower_other_class_strongest, lower_other_class_inside, lower_other_class_covers, readings_mass,
    best_reading, readings_share, background_log_probability, same_class_vote_shift, same_class_vote_growth, same_class_vote_iou,
    same_class_vote_share, same_class_voters, other_class_vote_shift, other_class_vote_growth, other_class_vote_iou,
    other_class_vote_share, other_class_voters]
  constants: {same_box_iou: 0.999, least_voting_iou: 0.3}
- name: co-occurrence
  columns: [mean_lift, best_lift, worst_lift, presence_log_ratio, other_classes, same_class_neighbour, class_log_mass,
    class_share, image_log_mass, log_candidates, repeat_log_odds, scene_log_ratio, best_same_class, best_other_class,
    class_log_rank]
  constants: {neighbours: 16, neighbours_of_a_class: 4, least_confidence: 0.03, same_place_iou: 0.5}
- name: spatial
  columns: [other_class_offset_fit, other_class_perspective_fit, other_class_size_fit, other_class_overlap_fit,
    other_class_weight, other_class_best_fit, other_class_worst_fit, same_class_offset_fit, same_class_perspective_fit,
    same_class_size_fit, same_class_overlap_fit, same_class_weight, same_class_best_fit, same_class_worst_fit, overlapping_fit,
    overlapping_lift, size_likeness]
  constants:
    neighbours: 16
    neighbours_of_a_class: 4
    least_confidence: 0.03
    same_place_iou: 0.5
    grids:
    - [12, 6]
    - [12, 7]
    - [11, 11]
    - [6, 6]
    step: 0.0625
