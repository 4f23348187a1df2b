"""Run by QGIS's own Python: draws each file over green, and prints its legend as JSON."""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor

application = QgsApplication([], False)
application.initQgis()
legends = {}
for path in sys.argv[1:]:
    if path.endswith(".gpkg"):
        layer = QgsVectorLayer(path)
        legends[path] = [item.label() for item in layer.renderer().legendSymbolItems()]
    else:
        layer = QgsRasterLayer(path)
        legends[path] = [label for label, _ in layer.renderer().legendSymbologyItems()]
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setExtent(layer.extent())
    settings.setOutputSize(QSize(80, 60))
    settings.setBackgroundColor(QColor(0, 255, 0))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(f"{path}.png")
print(json.dumps(legends))
