"""Draws the pictures that tests show to vision models."""

from PIL import Image, ImageDraw


def scene(size):
    """Returns a picture of a house under the sun."""
    width, height = size
    image = Image.new("RGB", (width, height), "skyblue")
    draw = ImageDraw.Draw(image)

    def at(*shares):
        return [int(share * (height if index % 2 else width)) for index, share in enumerate(shares)]

    draw.rectangle(at(0, 0.75, 1, 1), fill="green")
    draw.rectangle(at(0.25, 0.45, 0.6, 0.8), fill="white")
    draw.polygon(at(0.2, 0.45, 0.425, 0.2, 0.65, 0.45), fill="darkred")
    draw.rectangle(at(0.38, 0.6, 0.47, 0.8), fill="saddlebrown")
    draw.ellipse(at(0.75, 0.05, 0.92, 0.27), fill="yellow")
    return image


def disc(colour, size=(400, 400)):
    """Returns a picture of a coloured disc on white."""
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse([size[0] // 8, size[1] // 8, size[0] * 7 // 8, size[1] * 7 // 8], fill=colour)
    return image
