# All four tasks and all three kinds of maze, turned and in every style, on a CPU.
extends: nano

synthesize:
  sets:
    photo-points: null
    photo-boxes: null
    photo-counting: null
    maze: null
    route:
      options:
        <<: &canvas {levels: [easy], side: 504, stored_side: 168, aspect: [1, 1], wording: terse}
        style: varied
        across: 4
      samples: {pretrain: 13000}
    maze-rectangular:
      task: maze
      options: &mazes {<<: *canvas, across: 4, topologies: [rectangular]}
      samples: {pretrain: 10000, cold_start: 5000, rl: 100, eval: 300}
    maze-circular:
      task: maze
      options: {<<: *mazes, topologies: [circular]}
      samples: &harder {pretrain: 17000, cold_start: 8000, rl: 100, eval: 300}
    maze-hexagonal:
      task: maze
      options: {<<: *mazes, topologies: [hexagonal]}
      samples: *harder
    tracing:
      task: tracing
      # Close waypoints can be guessed from the last two, which gives little reason to look at the line.
      options: &tangles {<<: *canvas, boldness: 2, labels: [colour], stride: 0.16}
      samples: {pretrain: 40000, cold_start: 18000, rl: 200, eval: 500}
    markers-in-order:
      task: inventory
      options: {pictures: tracing, tracing: *tangles}
      samples: {opening: 19200}
    markers:
      task: inventory
      options: {pictures: tracing, tracing: *tangles, shuffled: 1}
      samples: {opening: 4500, pretrain: 4000}
    solids:
      task: inventory
      options: {solids: &solids {width: 210, objects: [3, 5]}}
      samples: {opening: 6000, pretrain: 14000}
    favoured-boxes:
      samples: {pretrain: 3000}
    scene-boxes:
      samples: {pretrain: 8000}
    counting:
      samples: {cold_start: 9000, rl: 200, eval: 300}
    spatial:
      task: spatial
      options: {solids: *solids, hops: [0, 0, 1], wording: terse}
      samples: {pretrain: 32000, cold_start: 14000, rl: 200, eval: 500}

pretrain:
  steps: 11000
  warmup: 0.004
  first: [markers-in-order]  # Among other samples, it does not learn to name a colour.
  coordinate_blur: 0.2
  model:
    decoder: {layers: [window, csa, hca, csa]}

sft:
  learning_rate: 0.0015
  general_share: 0.05

sft-box:
  steps: 600

sft-point:
  steps: 600

grpo:
  steps: 25

rft:
  steps: 2000
  decay: 0.7

opd:
  steps: 30
