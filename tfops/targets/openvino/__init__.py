"""OpenVINO: an .xml file with its weights in a .bin file, run on the CPU."""
