// Draws the input's level over the last seconds, as bars that move to the left.

const FLOOR_DB = -56;
const STEP_PX = 5;
const BAR_PX = 2.5;
const KEPT_LEVELS = 200;

export class Meter {
  #canvas;
  #levels = [];

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  add(block) {
    const power = block.reduce((sum, sample) => sum + (sample / 32768) ** 2, 0) / block.length;
    const level = Math.max(0, 1 - (10 * Math.log10(power)) / FLOOR_DB);
    this.#levels = [level, ...this.#levels.slice(0, KEPT_LEVELS)];
    this.draw();
  }

  clear() {
    this.#levels = [];
    this.draw();
  }

  draw() {
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.setAttribute("aria-valuenow", Math.round(100 * (this.#levels[0] ?? 0)));
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = getComputedStyle(canvas).color;
    for (let age = 0, x = width - BAR_PX; x >= 0; age++, x -= STEP_PX) {
      const bar = Math.max(BAR_PX, Math.min(1, 1.4 * (this.#levels[age] ?? 0) ** 1.5) * height);
      pen.globalAlpha = this.#levels.length ? 0.2 + (0.8 * x) / width : 1;
      pen.beginPath();
      pen.roundRect(x, (height - bar) / 2, BAR_PX, bar, BAR_PX);
      pen.fill();
    }
  }
}
