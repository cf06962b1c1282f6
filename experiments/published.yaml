# The papers' figures, by data set and table, as fractions.

# Goldman et al., "Precise Detection in Densely Packed Scenes", CVPR 2019.
sku110k:
  scores:
    base-nms: {ap: 0.413, ap75: 0.384, ar300: 0.484, p_at_r50: 0.491, mae: 24.96, rmse: 34.38}
    soft-iou-nms: {ap: 0.418, ap75: 0.386, ar300: 0.483, p_at_r50: 0.492, mae: 25.39, rmse: 34.73}
    base-em-merger: {ap: 0.482, ap75: 0.540, ar300: 0.553, p_at_r50: 0.802, mae: 23.98, rmse: 283.97}
    soft-iou-em-merger: {ap: 0.492, ap75: 0.556, ar300: 0.554, p_at_r50: 0.834, mae: 14.52, rmse: 23.99}
    monkey: {ap: 0.0, ap75: 0.0, ar300: 0.010, p_at_r50: 0.0}
    faster-rcnn: {ap: 0.045, ap75: 0.010, ar300: 0.066, p_at_r50: 0.0, mae: 107.46, rmse: 113.42}
    yolo9000: {ap: 0.094, ap75: 0.073, ar300: 0.111, p_at_r50: 0.0, mae: 84.17, rmse: 97.81}
    retinanet: {ap: 0.455, ap75: 0.389, ar300: 0.530, p_at_r50: 0.544, mae: 16.58, rmse: 30.70}
carpk:
  scores:
    soft-iou-em-merger: {mae: 6.77, rmse: 8.52}
pucpr:
  scores:
    soft-iou-em-merger: {mae: 7.16, rmse: 12.00}

# Liu et al., Pairwise-NMS, 2019: tables III to V and VII to IX.
mot15:
  by-threshold:
    greedy: [0.7411, 0.7615, 0.6566, 0.5786, 0.4568, 0.2945, 0.1670, 0.0517, 0.0087, 0.0002]
    pairwise: [0.7415, 0.7621, 0.6582, 0.5786, 0.4641, 0.3041, 0.1682, 0.0526, 0.0087, 0.0002]
  occlusion:
    0.40-0.45: {greedy: 0.3873, pairwise: 0.4025}
    0.45-0.50: {greedy: 0.3917, pairwise: 0.3918}
    0.50-0.55: {greedy: 0.4393, pairwise: 0.4472}
    0.55-0.60: {greedy: 0.3218, pairwise: 0.3328}
    0.60-0.65: {greedy: 0.2903, pairwise: 0.3000}
    0.65-0.70: {greedy: 0.3217, pairwise: 0.3590}
    0.70-0.75: {greedy: 0.3946, pairwise: 0.3973}
    0.75-0.80: {greedy: 0.3678, pairwise: 0.3678}
    0.80-0.85: {greedy: 0.3365, pairwise: 0.3429}
    0.85-0.90: {greedy: 0.0625, pairwise: 0.0690}
tud-crossing:
  by-threshold:
    greedy: [0.7907, 0.7558, 0.6946, 0.5795, 0.4233, 0.2441, 0.1240, 0.0402, 0.0051, 0.0001]
    pairwise: [0.7886, 0.7525, 0.6947, 0.5807, 0.4235, 0.2536, 0.1256, 0.0410, 0.0051, 0.0001]
  pairs:
    above 0.0: [537, 980596, 161320, 7596]
    above 0.1: [398, 699854, 133364, 3061]
    above 0.2: [254, 533469, 74523, 1582]
    above 0.3: [150, 391318, 16309, 930]
pets2009:
  sweeps:
    greedy, N_t 0.0: 0.550
    greedy, N_t 0.1: 0.660
    greedy, N_t 0.2: 0.714
    greedy, N_t 0.3: 0.750
    greedy, N_t 0.4: 0.766
    greedy, N_t 0.5: 0.734
    greedy, N_t 0.6: 0.648
    soft-linear, θ 0.0: 0.3760
    soft-linear, θ 0.1: 0.6075
    soft-linear, θ 0.2: 0.6327
    soft-linear, θ 0.3: 0.6194
    soft-linear, θ 0.4: 0.5240
    soft-gaussian, σ 0.1: 0.6805
    soft-gaussian, σ 0.2: 0.7024
    soft-gaussian, σ 0.3: 0.6900
    soft-gaussian, σ 0.4: 0.6473
    soft-gaussian, σ 0.5: 0.5984
    pairwise: 0.7811
