"""The five face networks: detection, landmarks, recognition, head pose and segmentation."""
