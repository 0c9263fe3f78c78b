# The 14 classes of Kalaycilar's thesis, with its scene types (Table 5.4) and detectors (section 5.1).
classes:
  - name: screen
    synonyms: [monitor, computer screen, computer monitor, television, tv, tv monitor]
    scene_type: indoor
    geometry: vertical
    detector: boosting
  - name: keyboard
    synonyms: [computer keyboard]
    scene_type: indoor
    geometry: support
    detector: boosting
  - name: mouse
    synonyms: [computer mouse]
    scene_type: indoor
    detector: boosting
  - name: mug
    synonyms: [cup, coffee mug, coffee cup]
    scene_type: indoor
    geometry: vertical
    detector: boosting
  - name: desk
    scene_type: indoor
    geometry: support
    detector: surface
  - name: wall
    synonyms: [walls]
    scene_type: indoor
    geometry: vertical
    detector: surface
  - name: floor
    scene_type: indoor
    geometry: support
    detector: surface
  - name: car
    synonyms: [cars, automobile, car back, car front]
    scene_type: outdoor
    geometry: vertical
    detector: hog
  - name: person
    synonyms: [people, pedestrian, man, woman]
    scene_type: outdoor
    geometry: vertical
    detector: hog
  - name: grass
    synonyms: [lawn]
    scene_type: outdoor
    geometry: support
    detector: pixel
    group: vegetation
  - name: tree
    synonyms: [trees, palm tree]
    scene_type: outdoor
    geometry: vertical
    detector: pixel
    group: vegetation
  - name: sky
    scene_type: outdoor
    geometry: sky
    detector: pixel
  - name: road
    synonyms: [street]
    scene_type: outdoor
    geometry: support
    detector: surface
  - name: building
    synonyms: [buildings, skyscraper, house]
    scene_type: outdoor
    geometry: vertical
    detector: surface
