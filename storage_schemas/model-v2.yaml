# A model is one file: a Zarr v3 group in a zip archive. The group's attribute `value` is a `Model` record as
# JSON, with {"array": NAME} in the place of each array, or its shape and type if it is empty.
#
# A field is an array if it has a `dtype`, a nested record if it has a `record`, and else plain JSON.
#   dims       The sizes of an array, or the length of a list. A name is bound where it is first met, and holds
#              within that record and those nested in it. So is the name of a whole-number field.
#   least, below, most   Bounds on the values; a list of bounds is for the columns. Floats must be finite.
#   many, optional, filled   A list of such values; may be null; may not be empty.
#   inherited  Not stored: it is the model's own `classes`.
#   tables     Sparse int64 matrices by name, with the number of columns for each pattern of names.
#              Only those that match `signed` may hold negative sums.
format: ctxdask-model
version: 2

records:
  Model:
    class_file: {record: ClassFile}
    class_ids: {meaning: "The training set's category id for each class name"}
    setting: {meaning: "What relabel uses by default"}
    counts: {record: Counts}
    labeller: {record: Labeller}
    maps: {record: MapSet}
    detectors: {record: FittedDetectors, optional: true}
    training: {meaning: "What it was trained on: locations, counts, and the class ids of the dataset and of the detections"}
    seen: {dtype: uint64, dims: [seen], meaning: "Sorted hashes of the images counted, and of the names of those that retrain held out"}
    inputs: {optional: true, meaning: "Sums that describe the training annotations, and each detector's output"}
    unlisted: {meaning: "It saw too many images to list, so `seen` has only the names of some that retrain held out"}

  ClassFile:
    specs: {dims: [class], meaning: "Each class's name, synonyms, scene type, geometry and detector"}

  Counts:
    classes: {inherited: true}
    by_pair:
      dims: [class*class]
      tables: {co: 1, O: 400, E0: 400, E90: 400, H: 20, learned/pairs: 313, learned/together: 1, maps/pairs: 133,
               learned/layout/pairs: 15}
      signed: [maps/pairs, learned/layout/pairs]
    by_class:
      dims: [class]
      tables: {co: 1, learned/priors: 356, learned/images: 1, learned/scene/*: 1, maps/centres: 625, maps/boxes/*: 67,
               learned/layout/own: 45, learned/layout/repeats: 1}
      signed: [maps/boxes/*, learned/layout/own]
    overall:
      dims: [1]
      tables: {learned/images: 1, learned/scene/*: 1, maps/images/*: 1, learned/layout/images: 1}

  Labeller:
    threshold: {record: ThresholdModel}
    learned: {record: LearnedModel}
    margins: {dims: [2], optional: true, meaning: "Slope and intercept from raw margins to log-odds"}
    fusion: {record: Fusion, optional: true}

  Fusion:
    outputs: {record: Outputs, binds: detector}
    margins: {dtype: bool, dims: [detector], meaning: "Scores are raw margins, not probabilities"}
    lines: {dtype: float64, dims: [detector, class, 2], meaning: "Slope and intercept from a score to log-odds"}
    clips: {meaning: "Boxes are cut to the frame"}
    vote: {record: Vote, optional: true}
    edge_trees: {record: FusionTrees, many: true, meaning: "One for each edge, or none"}
    score_trees: {record: FusionTrees, optional: true}
    best: {least: 0, below: detector, meaning: "The best single detector"}
    alone: {meaning: "Fusing did worse on held-out images, so only the best detector is used"}
    check: {optional: true, meaning: "COCO AP on held-out training images"}

  Outputs:
    names: {dims: [detector], filled: true}
    images: {least: 0}
    by_score: {dtype: int64, dims: [detector, 18], least: 0, meaning: "Counts of boxes in training"}
    by_class: {dtype: int64, dims: [detector, class], least: 0}

  Vote:
    weights: {dtype: float64, dims: [detector, 6, 4], meaning: "Of each term in the log weight of each edge"}
    biases: {dtype: float64, dims: [detector, 6, 4]}
    by_class: {dtype: float64, dims: [class, detector]}

  FusionTrees:
    feature: {dtype: int64, dims: [tree, 5], least: 0, below: 22+16*detector}
    threshold: {dtype: float32, dims: [tree, 5]}
    leaves: {dtype: float32, dims: [tree, 32]}

  ThresholdModel:
    classes: {inherited: true}
    thresholds: {dtype: float64, dims: [class], meaning: "The least score that is kept"}

  LearnedModel:
    classes: {inherited: true}
    reclassifier: {record: Reclassifier, optional: true}
    refiner: {record: Refiner, optional: true}
    evidence: {features: feature, meaning: "Blocks of features in order, each with its name, columns and constants"}
    tables: {record: ContextTables, binds: scene_type}
    scene: {record: ScenePredictor, optional: true}
    resolution: {record: Resolution, optional: true}
    calibration: {record: Calibration}
    anchors: {record: AnchorPrior}
    typical_shape: {dtype: float32, dims: [28], meaning: "The mean of the block `priors` over correct detections"}
    rule: {record: Rule, optional: true}
    scorer: {record: Scorer, optional: true}
    operating_point: {least: 0, most: 2, meaning: "The score above which a candidate is kept"}
    check: {optional: true, meaning: "What the model gained on held-out training images, and the recall of its cuts"}

  Reclassifier:
    joinable: {dtype: bool, dims: [class, class], meaning: "Whether boxes of two classes can be one object"}
    margins: {meaning: "Scores are raw margins, not probabilities"}
    joint: {record: JointModel, optional: true}
    rates: {dtype: float32, dims: [class, class], least: 0, most: 1, optional: true, meaning: "Of each confusion"}

  JointModel:
    terms: {record: LayoutTerms}
    weights: {dtype: float64, dims: [6], least: 0, meaning: "Of size and place, of the count, and of each neighbour"}
    temperature: {least: 0.1}
    detector_weight: {least: 0}
    trusted: {dtype: bool, dims: [class]}
    spread: {dtype: float64, dims: [class, class], least: 1.0e-300, most: 1}

  LayoutTerms:
    own: {dtype: float64, dims: [class, 9, 9], meaning: "Student-t densities of size and place"}
    pairs: {dtype: float64, dims: [class_pair, 5, 5], filled: true, meaning: "The same for neighbours"}
    pair_row: {dtype: int32, dims: [class, class], least: 0, below: class_pair}
    presence: {dtype: float64, dims: [class]}
    repeat: {dtype: float64, dims: [class], most: 0}

  ScenePredictor:
    log_prior: {dtype: float64, dims: [scene_type], meaning: "For each scene type of the tables"}
    weights: {dtype: float64, dims: [3], meaning: "Of the photograph, the detected classes and the prior"}

  Resolution:
    side: {least: 1, most: 640, meaning: "The longest side of any training picture"}
    sizes: {dtype: float64, dims: [class], least: 1, most: 32, meaning: "The root of the median area, in pixels"}

  ContextTables:
    images: {least: 0}
    priors: {dtype: float32, dims: [class, 356], meaning: "Log ratio of each bin of size and place"}
    background: {dtype: float32, dims: [356], meaning: "The pooled log probability of each bin"}
    frequency: {dtype: float32, dims: [class], least: 1.0e-30, most: 1, meaning: "Share of images with the class"}
    together: {dtype: float32, dims: [3, class, class], meaning: "Lift, regression weight and rate of sharing a box"}
    pairs: {dtype: int8, dims: [class_pair, 313], meaning: "Log ratio of each bin of pair layout"}
    pair_row: {dtype: int32, dims: [class, class], least: 0, below: class_pair}
    scene_types: {dims: [scene_type]}
    scene_ratio: {dtype: float32, dims: [scene_type+1, class], meaning: "The last row is for an unknown type"}

  Calibration:
    margins: {meaning: "Scores are raw margins, not probabilities"}
    line: {dtype: float64, dims: [2*class, 2], meaning: "Slope and intercept, outside and inside a family"}

  AnchorPrior:
    place: {dtype: float32, dims: [2, 256]}
    size: {dtype: float32, dims: [3, 84, 84]}

  Refiner:
    evidence: {features: feature}
    networks: {record: Networks, binds: output}
    bias: {dtype: float32, dims: [output], meaning: "Each edge's median offset, in tenths of the box's size"}
    trees: {record: Trees, many: true, meaning: "For the left, top, right and bottom edge"}
    shares: {dtype: float64, dims: [4, 3], least: 0, meaning: "By edge, of the bias, the networks' move and the trees'"}

  Rule:
    slope: {least: 0, meaning: "Of the calibrated log-odds"}
    strength: {meaning: "Of the rule's shift"}
    intercept: {}

  Scorer:
    networks: {record: Networks, binds: output}
    any_trees: {record: Trees}
    tight_trees: {record: Trees}
    shares: {dtype: float64, dims: [output], least: 0, meaning: "Of the correction to each of three outputs"}
    tightness: {least: 0, most: 1, meaning: "The share of the ranking that goes by COCO's stricter overlaps"}
    curve: {dtype: float64, dims: [2, knot], filled: true, meaning: "From the ranking's log-odds to those of being correct"}

  Networks:
    limits: {dtype: float32, dims: [member, 2, feature], filled: true, meaning: "Each feature's range in training"}
    first: {dtype: float32, dims: [member, feature, 64]}
    by_class: {dtype: float32, dims: [member, class, 64]}
    second: {dtype: float32, dims: [member, 65, 32]}
    third: {dtype: float32, dims: [member, 33, output]}

  Trees:
    feature: {dtype: int64, dims: [tree, 5], least: 0, below: feature}
    threshold: {dtype: float32, dims: [tree, 5]}
    leaves: {dtype: float32, dims: [tree, 32]}

  MapSet:
    classes: {inherited: true}
    scene_types: {dims: [scene_type], meaning: "The first is empty, and stands for every image"}
    images: {dtype: int64, dims: [scene_type], least: 0}
    images_with: {dtype: int64, dims: [scene_type, class], least: 0}
    boxes: {dtype: float64, dims: [scene_type, class, 5, 4], meaning: "A Gaussian's mean above its covariance"}
    mixtures: {dtype: float64, dims: [class, 5, 6]}
    pairs: {record: PairMaps, binds: class_pair}
    together: {dtype: int64, dims: [met, 3], least: [0, 0, -1], below: [class*class, .inf, class_pair]}

  PairMaps:
    gate: {dtype: float32, dims: [class_pair, 2, 7, 7]}
    slope: {dtype: float32, dims: [class_pair, 2, 4, 7]}
    trend: {dtype: float32, dims: [class_pair, 4, 7]}
    noise: {dtype: float32, dims: [class_pair, 2, 4, 4]}
    information: {dtype: float32, dims: [class_pair]}

  FittedDetectors:
    suite: {record: DetectorSuite}
    photographs: {dtype: uint64, dims: [photograph], meaning: "Sorted hashes of those fitted on"}

  DetectorSuite:
    classes: {}
    boosting: {record: BoostingDetector, many: true}
    hog: {record: HogDetector, many: true}
    pixel: {record: PixelDetector, many: true}
    surface: {record: SurfaceDetector, optional: true}
    regions: {record: RegionDetector, optional: true}
    pretrained: {record: HubDetector, optional: true}
    features: {record: HubFeatures, optional: true}
    layout: {record: SurfaceLayout, optional: true}
    scene: {record: SceneClassifier, optional: true}
    knows_geometry: {}
    notes: {}

  BoostingDetector:
    <<: &window {name: {}, rows: {least: 1, most: 64}, columns: {least: 1, most: 64}, slope: {}, intercept: {}, bias: {}}
    patches: {dtype: float32, dims: [64, 64]}
    voters: {dtype: int64, dims: [stump, 3], least: 0, below: [rows+3, columns+3, 64]}
    thresholds: {dtype: float32, dims: [stump]}
    votes: {dtype: float32, dims: [stump]}

  HogDetector:
    <<: *window
    weights: {dtype: float32, dims: [rows+1, columns+1, 36]}

  PixelDetector:
    classes: {dims: [own_class]}
    frequency: {dtype: float64, dims: [own_class], least: 0, most: 1}
    weights: {dtype: float64, dims: [component], filled: true, least: 0, most: 1}
    means: {dtype: float64, dims: [component, 3]}
    covariances: {dtype: float64, dims: [component, 3, 3]}
    threshold: {least: 0, most: 1}

  SurfaceDetector:
    classes: {dims: [own_class]}
    geometry: {dtype: int64, dims: [own_class], least: 0, below: 2}
    frequency: {dtype: float64, dims: [own_class], least: 0, most: 1}

  RegionDetector:
    classes: {}
    scorer: {record: Network}
    segmented: {}

  SceneClassifier:
    scene_types: {}
    network: {record: Network}

  SurfaceLayout:
    networks: {record: Network, many: true}

  Network:
    layers: {dtype: float32, many: true, chained: true, meaning: "Each layer's weights, with its biases as a last row"}

  HubDetector:
    model: {meaning: "The network's name and revision"}
    classes: {dims: [own_class]}
    meaning: {dtype: int64, dims: [output], least: -1, below: own_class}

  HubFeatures:
    model: {meaning: "The network's name and revision"}
    projection: {dtype: float32, dims: [component, channel], optional: true}
