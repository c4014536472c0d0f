"""The plots of a ranked study, and the axes and labels that they share."""
