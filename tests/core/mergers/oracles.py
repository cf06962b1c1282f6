"""The algorithms as the papers state them: every box against every other, in float64."""

import numpy as np
import torch
from torchvision.ops import box_iou, nms


def naive_soft_nms(boxes, scores, factor, floor):
    ious = box_iou(boxes.double(), boxes.double()).nan_to_num(0).numpy()
    scores, waiting, kept = scores.double().numpy().copy(), list(range(len(boxes))), []
    while waiting := [index for index in waiting if scores[index] > floor]:
        best = max(waiting, key=lambda index: scores[index])
        waiting.remove(best)
        kept.append(best)
        scores[waiting] *= factor(ious[best, waiting])
    return kept, scores[kept]


def naive_pairwise_nms(boxes, scores, embeddings, iou_threshold, distance_threshold):
    ious, distances = box_iou(boxes, boxes), torch.cdist(embeddings, embeddings, p=1)
    goes = ((ious >= iou_threshold) & (distances <= distance_threshold)).tolist()
    waiting, kept = scores.argsort(descending=True, stable=True).tolist(), []
    while waiting:
        best, *waiting = waiting
        kept.append(best)
        waiting = [index for index in waiting if not goes[best][index]]
    return kept


def naive_paper_em(boxes, weights, threshold=0.5, iterations=10):
    """Goldman et al.'s equations, from torchvision's NMS as seeds. Gives the final boxes."""
    seeds = nms(boxes, weights, threshold).numpy()
    boxes, scores = boxes.double().numpy(), weights.double().numpy()
    alpha = scores / scores.sum()
    mu, size = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    sigma = np.stack([np.diag((side / 4) ** 2) for side in size])

    def mahalanobis(mean, covariance):
        return np.einsum("ni,ij,nj->n", mu - mean, np.linalg.inv(covariance), mu - mean)

    def kl(mean, covariance):
        trace = np.trace(np.linalg.inv(covariance) @ sigma, axis1=1, axis2=2)
        spread = np.log(np.linalg.det(covariance) / np.linalg.det(sigma))
        return (trace + mahalanobis(mean, covariance) + spread - 2) / 2

    clusters = [(mu[seed], sigma[seed]) for seed in seeds]
    for _ in range(iterations):
        nearest = np.argmin([kl(*cluster) for cluster in clusters], axis=0)
        members = [np.flatnonzero(nearest == j) for j in np.unique(nearest)]
        clusters = []
        for i in members:
            mean = alpha[i] @ mu[i] / alpha[i].sum()
            scatter = sigma[i] + np.einsum("ni,nj->nij", mu[i] - mean, mu[i] - mean)
            clusters.append((mean, np.tensordot(alpha[i], scatter, 1) / alpha[i].sum()))

    merged = []
    for mean, covariance in clusters:
        median = np.median(size[mahalanobis(mean, covariance) <= 4], axis=0)
        merged.append([*(mean - median / 2), *(mean + median / 2)])
    merged, peaks = torch.tensor(merged), torch.tensor([scores[i].max() for i in members])
    return merged[nms(merged, peaks, threshold)].float()
