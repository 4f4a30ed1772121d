// Runs in a page before its own scripts. `illegible()` then lists the text that is too small, cut off, or
// short of the contrast of WCAG 2 level AA, whether it is in the document or drawn on a canvas.

"use strict";

window.illegible = (() => {
  const LEAST_PX = 11;
  const LEAST_CONTRAST = 4.5;
  const drawn = new WeakMap();
  const { clearRect, fillText } = CanvasRenderingContext2D.prototype;

  CanvasRenderingContext2D.prototype.clearRect = function (...area) {
    drawn.delete(this.canvas);
    clearRect.apply(this, area);
  };
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    const box = this.measureText(text);
    const corners = [
      { x: x - box.actualBoundingBoxLeft, y: y - box.actualBoundingBoxAscent },
      { x: x + box.actualBoundingBoxRight, y: y + box.actualBoundingBoxDescent },
    ].map((corner) => this.getTransform().transformPoint(corner));
    const isWhole = corners.every(({ x, y }) => x > -1 && y > -1 && x < this.canvas.width + 1 && y < this.canvas.height + 1);
    const label = { text, isWhole, colour: this.fillStyle, pixels: Number(this.font.match(/([\d.]+)px/)[1]) };
    drawn.set(this.canvas, [...(drawn.get(this.canvas) ?? []), label]);
    fillText.call(this, text, x, y);
  };

  const paint = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

  /** Of the element's backgrounds, with `colour` painted over them. */
  function luminance(element, colour = "transparent") {
    const styles = [];
    for (let at = element; at; at = at.parentElement) styles.unshift(getComputedStyle(at));
    paint.globalAlpha = 1;
    for (const [fill, opacity] of [["white", 1], ...styles.map((it) => [it.backgroundColor, it.opacity]), [colour, 1]]) {
      paint.globalAlpha *= opacity;
      paint.fillStyle = fill;
      paint.fillRect(0, 0, 1, 1);
    }
    const linear = (byte) => (byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...paint.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }

  function faults(element, { text, colour, px, isWhole = true }) {
    const [lighter, darker] = [luminance(element), luminance(element, colour)].sort((a, b) => b - a);
    const contrast = (lighter + 0.05) / (darker + 0.05);
    return [
      px < LEAST_PX && `"${text}" is ${px.toFixed(1)} px high`,
      contrast < LEAST_CONTRAST && `"${text}" has a contrast of ${contrast.toFixed(2)}`,
      !isWhole && `"${text}" is cut off`,
    ].filter(Boolean);
  }

  function ofCanvas(canvas) {
    const ratio = canvas.width / canvas.clientWidth;
    if (Math.abs(ratio / devicePixelRatio - 1) > 0.01) return [`a chart is drawn at a pixel ratio of ${ratio}`];
    return (drawn.get(canvas) ?? []).flatMap((label) => faults(canvas, { ...label, px: label.pixels / ratio }));
  }

  function ofElement(element) {
    const text = [...element.childNodes].map((node) => (node instanceof Text ? node.data : "")).join("").trim();
    const { color, fontSize } = getComputedStyle(element);
    return text ? faults(element, { text, colour: color, px: parseFloat(fontSize) }) : [];
  }

  return () => [...document.body.querySelectorAll("*")]
    .filter((element) => element.checkVisibility())
    .flatMap((element) => (element instanceof HTMLCanvasElement ? ofCanvas(element) : ofElement(element)));
})();
